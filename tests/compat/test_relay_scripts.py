"""Scripts in the style of Relay's tutorials."""

import inspect

import numpy as np
import pytest

import tedsl
import tedsl.compat as tvm
from tedsl import graph
from tedsl.compat import relay, relay_ops
from tedsl.compat.contrib import graph_executor
from tests.graph.compiling import conv2d, operators, random


@pytest.fixture(scope="module")
def network():
    """A module whose weights are untyped, its parameters, an input, and NumPy's result."""
    data = relay.var("data", relay.TensorType((1, 3, 8, 8), "float32"))
    y = relay.nn.conv2d(
        data=data, weight=relay.var("weight"), kernel_size=(3, 3), channels=4, padding=(1, 1)
    )
    y = relay.nn.batch_norm(y, *map(relay.var, ["gamma", "beta", "mean", "var"]))[0]
    y = relay.nn.max_pool2d(relay.nn.relu(y), pool_size=(2, 2), strides=(2, 2))
    y = relay.nn.dense(relay.nn.batch_flatten(y), relay.var("fc"), units=5)
    y = relay.nn.softmax(y / relay.const(8.0))
    mod = tvm.IRModule.from_expr(relay.Function(relay.analysis.free_vars(y), y))

    typed = relay.transform.InferType()(mod)["main"]
    shapes = {p.name_hint: p.checked_type.shape for p in typed.params}
    p = {name: random(*shape, seed=n) for n, (name, shape) in enumerate(shapes.items())}
    x, p["var"] = p.pop("data"), abs(p["var"]) + 1
    gamma, beta, mean, var = (p[name][:, None, None] for name in ("gamma", "beta", "mean", "var"))
    z = np.maximum((conv2d(x, p["weight"], 1) - mean) / np.sqrt(var + 1e-5) * gamma + beta, 0)
    z = np.exp(z.reshape(4, 4, 2, 4, 2).max((2, 4)).reshape(1, -1) @ p["fc"].T / 8)
    return mod, {name: tvm.nd.array(value) for name, value in p.items()}, x, z / z.sum()


def test_a_network_through_the_graph_executor(network, tmp_path):
    mod, params, x, expected = network
    with tvm.transform.PassContext(opt_level=3):
        lib = relay.build(mod, target="llvm", params=params)
    lib.export_library(tmp_path / "net.so")
    for library in lib, tvm.runtime.load_module(tmp_path / "net.so"):
        module = graph_executor.GraphModule(library["default"](tvm.cpu()))
        module.set_input("data", x.astype("float64"))
        module.set_input(**params)
        module.run()
        tvm.testing.assert_allclose(module.get_output(0).numpy(), expected, atol=1e-5)
    assert len(module.module.time_evaluator("run", tvm.cpu(), number=1, repeat=2)().results) == 2


def test_a_network_through_passes_and_create_executor(network):
    mod, params, x, expected = network
    steps = [relay.transform.SimplifyInference(), relay.transform.FoldConstant()]
    mod = tvm.transform.Sequential([*steps, relay.transform.FuseOps(fuse_opt_level=2)])(mod)
    assert "nn.conv2d(" in mod.astext(show_meta_data=False)
    assert "nn.batch_norm" not in operators(mod) and "divide" in operators(mod)
    with tvm.transform.PassContext(opt_level=1):
        evaluate = relay.create_executor("graph", mod, tvm.cpu(0), "llvm").evaluate()
    tvm.testing.assert_allclose(evaluate(tvm.nd.array(x), **params).numpy(), expected, atol=1e-5)


def test_recursion_with_integer_division(tmp_path):
    mod, digits, n = tvm.IRModule(), relay.GlobalVar("digits"), relay.var("n", "int32")
    zero, one, ten = map(relay.const, [0, 1, 10])
    body = relay.If(relay.equal(n, zero), zero, digits(n / ten) + one)
    mod[digits] = relay.Function([n], body, relay.scalar_type("int32"))
    executor = relay.create_executor("vm", mod=mod)
    assert executor.evaluate(digits)(-12345).numpy() == 5
    assert executor.evaluate(digits(relay.const(99))).asnumpy() == 2


M = np.arange(-5, 7, dtype="int32").reshape(3, 4)


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        (lambda x: x / relay.const(2) / relay.const(-2), -np.trunc(M / 4).astype("int32")),
        (lambda x: relay.mod(x, relay.const(3)), np.fmod(M, 3)),
        (lambda x: relay.floor_mod(x, relay.const(3)), M % 3),
        (lambda x: relay.sum(x, axis=1), M.sum(1, "int32")),
        (lambda x: relay.mean(x, axis=1), np.int32([-3, 0, 4])),
        (lambda x: relay.argmin(x, axis=0), np.zeros(4, "int32")),
        (lambda x: relay.clip(x, a_min=0.0, a_max=2.5), M.clip(0, 2)),
        (lambda x: relay.take(x, relay.const([-1, 20])), np.int32([-5, 6])),
        (lambda x: relay.topk(x, 1, ret_type="indices"), np.full((3, 1), 3, "int32")),
        (lambda x: relay.topk(x, 0, ret_type="values"), M[:, ::-1]),
        (lambda x: relay.argsort(x, 0, is_ascend=False), np.int32([[2], [1], [0]]).repeat(4, 1)),
        (lambda x: relay.split(x, 2, axis=1).astuple()[1], M[:, 2:]),
        (lambda x: relay.round(relay.const(np.array([-2.5, 0.5]))), np.float32([-3, 1])),
        (lambda x: relay.arange(relay.const(3)), np.float32([0, 1, 2])),
    ],
)
def test_operators_give_tvms_dtypes_and_numbers(formula, expected):
    x = relay.var("x", shape=M.shape, dtype="int32")
    function = relay.Function([x], formula(x))
    result = relay.create_executor().evaluate(function)(M)
    np.testing.assert_array_equal(result.numpy(), expected, strict=True)
    typed = relay.transform.InferType()(tvm.IRModule.from_expr(function))
    assert typed["main"].body.checked_type.dtype == expected.dtype


def test_unknown_sizes_and_several_outputs_through_the_oldest_executor():
    x = relay.var("x", shape=(relay.Any(), 4), dtype="int32")
    outputs = relay.Tuple([relay.argmax(x, axis=1), relay.where(x > relay.const(0), x, -x)])
    text, library, params = relay.build(tvm.IRModule.from_expr(outputs), "llvm")
    module = graph_executor.create(text, library, tvm.cpu())
    module.set_input(0, M, **params)
    module.run()
    results = [module.get_output(n).asnumpy() for n in range(module.get_num_outputs())]
    np.testing.assert_equal(results, [M.argmax(1), abs(M)])


def test_each_shared_operator_exists():
    names = " ".join(relay_ops._SHARED.values()).split()
    assert all(inspect.signature(graph.get_op(name)) for name in names)


def test_what_is_ambiguous_or_missing_says_what_to_do():
    x = relay.var("x", shape=(1, 1, 4, 4))
    for attempt, advice in [
        (lambda: relay.nn.max_pool2d(x, (2, 2), (2, 2), (1, 1)), "give the others by name"),
        (lambda: relay.nn.conv2d_transpose(x, x, kernel_layout="OIHW"), 'say "IOHW"'),
        (lambda: relay.frontend.from_pytorch, "ONNX"),
        (lambda: relay.nn.prelu, r"see tedsl\.graph\.nn"),
        (lambda: relay.transform.ToMixedPrecision, r"tedsl\.graph\.passes"),
    ]:
        with pytest.raises(tedsl.TedslError, match=advice):
            attempt()
