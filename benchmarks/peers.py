"""The suite's workloads in PyTorch and in ONNX Runtime, each at its best.

A side gives every reasonable way to fill `work.out`, and the fastest of them enters the race.
PyTorch has no `out=` for some operators; those ways return a tensor instead.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tedsl.cli.suite import Row, Workload

Call = Callable[[], Any]


def in_numpy(row: Row, work: Workload, threads: int) -> list[Call]:
    return [work.numpy_call()]


def in_torch(row: Row, work: Workload, threads: int) -> list[Call]:
    import torch
    from torch.nn import functional

    torch.set_num_threads(threads)
    x, *others = map(torch.from_numpy, work.inputs)
    out, sizes = torch.from_numpy(work.out), row.sizes
    stride, pad = sizes.get("stride", 1), sizes.get("size", 0) // 2

    def in_either_layout(layer: Callable[..., Any]) -> list[Call]:
        last = [weight.to(memory_format=torch.channels_last) for weight in others]
        return [
            lambda: layer(x, *others),
            lambda: out.copy_(layer(x.contiguous(memory_format=torch.channels_last), *last)),
        ]

    match row.family:
        case "matmul" | "batch matmul":
            pairs = zip("ab", [x, *others], strict=True)
            a, b = (y.mT if name in sizes.get("transposed", "") else y for name, y in pairs)
            return [partial(torch.matmul, a, b, out=out)]
        case "dense":
            layouts = others[0].T, others[0].T.contiguous()
            return [partial(torch.mm, x, weight, out=out) for weight in layouts]
        case "conv" | "depthwise":
            groups = x.shape[1] // others[0].shape[1]
            options = {"stride": stride, "padding": pad, "groups": groups}
            return in_either_layout(partial(functional.conv2d, **options))
        case "max pool":
            return in_either_layout(lambda y: functional.max_pool2d(y, sizes["size"], stride, pad))
        case "softmax":
            return [partial(torch.softmax, x, -1, out=out)]
        case "layer norm":
            return [partial(functional.layer_norm, x, x.shape[-1:], *others)]
        case "gelu":
            return [partial(torch.ops.aten.gelu.out, x, out=out)]
        case "exp":
            return [partial(torch.exp, x, out=out)]
        case "a*b+tanh(c)":
            return [lambda: torch.tanh(others[1], out=out).addcmul_(x, others[0])]
        case "sum" | "argmax":
            return [partial(getattr(torch, row.family), x, sizes["axis"], out=out)]
        case "transpose":
            return [partial(out.copy_, x.T)]
    assert row.family == "blur"
    rows = torch.empty_like(x[:, 2:])

    def blur() -> None:
        torch.add(x[:, :-2], x[:, 1:-1], out=rows).add_(x[:, 2:])
        torch.add(rows[:-2], rows[1:-1], out=out).add_(rows[2:]).mul_(1 / 9)

    return [blur]


def onnx_session(model: Any, threads: int) -> Any:
    """A session with every optimisation, for a model's path or bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


def in_onnxruntime(row: Row, work: Workload, threads: int) -> list[Call]:
    from onnx import helper, numpy_helper

    def declared(name: str, array: np.ndarray) -> Any:
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, kind, array.shape)

    nodes, constants = _onnx_nodes(row, work)
    inputs, out = dict(zip("xyz", work.arguments, strict=False)), work.out
    if row.family == "blur":
        inputs["x"], out = inputs["x"][None, None], out[None, None]
    graph = helper.make_graph(
        [
            helper.make_node(op, list(reads), [writes], **attrs)
            for op, reads, writes, attrs in nodes
        ],
        "row",
        [declared(name, array) for name, array in inputs.items()],
        [declared("o", out)],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    session = onnx_session(model.SerializeToString(), threads)
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("o", "cpu", 0, out.dtype, out.shape, out.ctypes.data)
    return [partial(session.run_with_iobinding, binding)]


def _onnx_nodes(row: Row, work: Workload) -> tuple[list[Any], dict[str, np.ndarray]]:
    """Nodes as (operator, inputs, output, attributes), and constants. Each name is one letter."""
    sizes, last = row.sizes, work.inputs[-1]
    size, stride = sizes.get("size", 0), sizes.get("stride", 1)
    window = {"kernel_shape": [size] * 2, "strides": [stride] * 2, "pads": [size // 2] * 4}
    match row.family:
        case "matmul" | "batch matmul":
            order = {"perm": [*range(last.ndim - 2), last.ndim - 1, last.ndim - 2]}
            turned = sizes.get("transposed", "")
            nodes = [("Transpose", "x" if name == "a" else "y", name, order) for name in turned]
            operands = ("a" if "a" in turned else "x") + ("b" if "b" in turned else "y")
            return [*nodes, ("MatMul", operands, "o", {})], {}
        case "dense":
            return [("MatMul", "xw", "o", {})], {"w": last.T}
        case "conv" | "depthwise":
            group = work.inputs[0].shape[1] // last.shape[1]
            return [("Conv", "xw", "o", {**window, "group": group})], {"w": last}
        case "max pool":
            return [("MaxPool", "x", "o", window)], {}
        case "layer norm":
            return [("LayerNormalization", "xyz", "o", {})], {}
        case "a*b+tanh(c)":
            return [("Mul", "xy", "p", {}), ("Tanh", "z", "t", {}), ("Add", "pt", "o", {})], {}
        case "sum":
            return [("ReduceSum", "xa", "o", {"keepdims": 0})], {"a": np.array([sizes["axis"]])}
        case "argmax":
            return [("ArgMax", "x", "o", {"axis": sizes["axis"], "keepdims": 0})], {}
        case "blur":
            return [("Conv", "xw", "o", {})], {"w": np.full((1, 1, 3, 3), 1 / 9, "float32")}
    return [(row.family.capitalize(), "x", "o", {})], {}


PEERS = {"numpy": in_numpy, "torch": in_torch, "onnxruntime": in_onnxruntime}
