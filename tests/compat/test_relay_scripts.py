"""Scripts in the style of Relay's tutorials."""

import numpy as np
import pytest
from tedsl.compat.relay.loops import while_loop
from tedsl.compat.relay.prelude import Prelude, StaticTensorArrayOps
from tedsl.compat.relay.testing.temp_op_attr import TempOpAttr

import tedsl
import tedsl.compat as tvm
from tedsl.compat import relay
from tedsl.compat.contrib import graph_executor, graph_runtime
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


def test_what_is_ambiguous_or_missing_says_what_to_do():
    x = relay.var("x", shape=(1, 1, 4, 4))
    for attempt, advice in [
        (lambda: relay.nn.max_pool2d(x, (2, 2), (2, 2), (1, 1)), "give the others by name"),
        (lambda: relay.nn.conv2d_transpose(x, x, kernel_layout="OIHW"), 'say "IOHW"'),
        (lambda: relay.frontend.from_pytorch, "ONNX"),
        (lambda: relay.nn.bitpack, r"see tedsl\.graph\.nn"),
        (lambda: relay.transform.ToMixedPrecision, r"tedsl\.graph\.passes"),
    ]:
        with pytest.raises(tedsl.TedslError, match=advice):
            attempt()


def test_an_operator_gives_tvms_result_on_every_route():
    x, pair = relay.var("x", shape=(2,), dtype="int32"), relay.const([-7, 2])
    calls = {"mod": [pair[0], pair[1]], "round": [relay.const(2.5)], "argmax": [pair]}
    results = [relay.mean(x / relay.const(2)), relay.sum(x / relay.const(2) + x)]
    results += [relay.Call(relay.op.get(name), args) for name, args in calls.items()]
    run = relay.create_executor().evaluate(relay.Function([x], relay.Tuple(results)))
    found = [(each.numpy().item(), each.dtype) for each in run([2, 4])]
    assert found == [(1, "int32"), (9, "int32"), (-1, "int32"), (3, "float32"), (1, "int32")]


def test_the_oldest_calls_of_build_and_its_executor(network):
    mod, params, x, expected = network
    with relay.build_config(opt_level=0):
        text, library, left = relay.build(mod=mod, target="llvm")
        bound = relay.build(mod, "llvm", None, params)
    module = graph_runtime.create(text, library, ctx=tvm.cpu())
    module.load_params(relay.save_param_dict(params | left))
    for each in module, graph_executor.GraphModule(bound["default"](tvm.cpu())):
        each.run(data=x.tolist())
        out = each.get_output(0, tvm.nd.empty((1, 5)))
        tvm.testing.assert_allclose(out.asnumpy(), expected[0], atol=1e-5)


def test_binding_typing_and_comparing_expressions():
    x, y = relay.var("x", shape=(4,)), relay.var("y", shape=(4,))
    parts = relay.split(x + y, 2)
    assert isinstance(parts, relay.TupleWrapper) and not isinstance(x, relay.expr.TupleWrapper)
    assert "split(" in parts.astuple().astext()
    typed = relay.testing.run_infer_type(parts[1])
    assert typed.checked_type == relay.ty.TensorType((2,))
    assert isinstance(typed.checked_type, relay.TensorType)

    twice = relay.bind(relay.Function([x, y], x + y), {y: x})
    tvm.ir.assert_structural_equal(twice, relay.Function([y], y + y))
    tvm.ir.assert_structural_equal(x * x, y * y, map_free_vars=True)
    with pytest.raises(ValueError, match="not structurally equal"):
        tvm.ir.assert_structural_equal(x + y, x * y)
    result = relay.create_executor().evaluate(x - y, binds={x: np.arange(4), y: relay.const(1.0)})
    tvm.testing.assert_allclose(result.numpy(), [-1, 0, 1, 2])


def test_untyped_weights_of_each_channel_get_their_shapes():
    y = relay.nn.prelu(relay.var("x", shape=(2, 3, 4)), relay.var("alpha"), axis=2)
    y = relay.nn.instance_norm(y, relay.var("gamma"), relay.var("beta"))
    typed = relay.testing.run_infer_type(relay.Function(relay.analysis.free_vars(y), y))
    assert [p.checked_type.concrete_shape for p in typed.params[1:]] == [(4,), (3,), (3,)]


def test_a_while_loop():
    i, total = relay.var("i", shape=(), dtype="int32"), relay.var("total", "int32")
    one = relay.const(1)
    loop = while_loop(lambda i, _: i < relay.const(5), [i, total], lambda i, t: [i + one, t + i])
    start = relay.var("start", "int32")
    run = relay.create_executor("vm").evaluate(relay.Function([start], loop(start, one)[1]))
    assert run(2).numpy() == 10


def test_the_prelude_and_its_values():
    mod = tvm.IRModule()
    p, x = Prelude(mod), relay.var("x", "int32")
    _, cons, nil = mod.get_type("List")
    mod["main"] = relay.Function([x], relay.Tuple([p.some(x), p.rev(cons(x, cons(x + x, nil())))]))
    option, items = relay.create_executor("vm", mod).evaluate()(3)
    assert option.tag == p.some.tag and option.fields[0].numpy() == 3
    assert items.tag == cons.tag and items.fields[0].numpy() == 6
    assert items.fields[1].fields[1].constructor.name == "Nil"

    given = relay.var("given", p.optional(relay.scalar_type("int32")))
    some = relay.Clause(relay.PatternConstructor(p.some, [relay.PatternVar(x)]), x)
    none = relay.Clause(relay.PatternConstructor(p.none), relay.const(0))
    mod["main"] = relay.Function([given], relay.Match(given, [some, none]))
    assert relay.create_executor("vm", mod).evaluate()(option).numpy() == 3


def test_tensor_arrays_by_the_names_of_later_versions():
    mod, shape = tvm.IRModule(), (2,)
    p = Prelude(mod)
    StaticTensorArrayOps(p, "float32", shape).define_tensor_array()
    new, write, read = (
        p.get_global_var_static(f"tensor_array{name}", "float32", shape)
        for name in ("", "_write", "_read")
    )
    tensor = p.get_tensor_ctor_static("tensor_constructor", "float32", shape)
    x, one = relay.var("x", shape=shape), relay.const(1)
    mod["main"] = relay.Function([x], read(write(new(relay.const(2)), one, tensor(x)), one))
    assert relay.create_executor("debug", mod).evaluate()([1, 2]).fields[0].numpy().tolist() == [
        1,
        2,
    ]
    assert p.get_type("tensor_t", "int32") is p.get_var("tensor_t", "int32")
    assert p.get_global_var("tensor_array", "int32").name == "tensor_array_int32"


def test_a_hook_alters_the_layout():
    x, w = relay.var("x", shape=(1, 8, 5, 5)), relay.var("w", shape=(4, 8, 3, 3))
    before = relay.Function([x, w], relay.sum(relay.nn.conv2d(x, w, padding=(1, 1)), axis=1))

    def blocked(attrs, inputs, tinfos, out_type):
        assert attrs.data_layout == "NCHW" and tinfos[0].shape[1] == 8
        return relay.nn.conv2d(*inputs, **{**attrs, "data_layout": "NCHW4c"})

    with TempOpAttr("nn.conv2d", "FTVMAlterOpLayout", blocked):
        after = relay.testing.run_opt_pass(before, relay.transform.AlterOpLayout())
    y = relay.layout_transform(x, "NCHW", "NCHW4c")
    y = relay.nn.conv2d(y, w, padding=(1, 1), data_layout="NCHW4c")
    expected = relay.testing.run_infer_type(relay.Function([x, w], relay.sum(y, axis=[1, 4])))
    tvm.ir.assert_structural_equal(after, expected)
    data, weight = random(1, 8, 5, 5), random(4, 8, 3, 3)
    result = relay.create_executor().evaluate(after)(data, weight).numpy()
    tvm.testing.assert_allclose(result, conv2d(data, weight, 1).sum(1), atol=1e-4)


def test_the_networks_for_testing():
    mod, params = relay.testing.mlp.get_workload(2, image_shape=(1, 3, 3))
    x, p = random(2, 1, 3, 3), {name: value.numpy() for name, value in params.items()}
    y = np.maximum(np.maximum(x.reshape(2, 9) @ p["fc1_weight"].T, 0) @ p["fc2_weight"].T, 0)
    y = np.exp(y @ p["fc3_weight"].T)
    result = relay.create_executor("graph", mod, params=params).evaluate()(x).numpy()
    tvm.testing.assert_allclose(result, y / y.sum(1, keepdims=True), atol=1e-5)

    mod, params = relay.testing.resnet.get_workload(num_layers=18, image_shape=(3, 32, 32))
    assert mod["main"].body.checked_type.shape == (1, 1000)
    assert round(sum(np.prod(value.shape) for value in params.values()) / 1e5) == 117
