"""`tedsl run`: run an ONNX model on arrays from files, and save, time or compare the result."""

import argparse
import time
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.cli.array_files import Arrays, check_destination, read_inputs, save_outputs
from tedsl.errors import ArgumentError, DTypeError, ShapeError, TedslError
from tedsl.tools.options import check_amount
from tedsl.tools.timing import equal_threads, time_calls


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s model [options]"  # After --input, the model would be one more input.
    add = parser.add_argument
    add("model", type=Path, help="an ONNX file")
    add(
        "-i",
        "--input",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=FILE",
        help="a .npy file for an input; or, with no name, a .npz file of several or the only input",
    )
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="save all outputs in a .npz, or one in a .npy",
    )
    add("--time", action="store_true", help="time the compiler and the model")
    add("--compare", action="store_true", help="compare with ONNX Runtime; fail if they differ")
    add("--tolerance", type=float, default=1e-4, help="absolute and relative, for --compare (1e-4)")
    add("--threads", type=int, metavar="N", help="how many threads to use")
    add("--target", default="llvm", help="the CPU to compile for (this one)")
    add("--log", type=Path, metavar="FILE", help="use the schedules that `tedsl tune` recorded")


def main(args: argparse.Namespace) -> int:
    for package in ["onnx", "onnxruntime"][: 1 + args.compare]:
        if find_spec(package) is None:
            raise TedslError(f"this needs the package {package}: pip install {package}")
    from tedsl.frontend.onnx.files import free_inputs, load_model

    check_amount(args.tolerance, "--tolerance")
    model = load_model(args.model)
    names = [value.name for value in model.graph.output]
    inputs = read_inputs(args.input, [value.name for value in free_inputs(model.graph)])
    for value in free_inputs(model.graph):
        _check_input(value, inputs[value.name])
        # The arrays give every size. Some exporters use one name for sizes that differ.
        value.type.tensor_type.ClearField("shape")
    if args.output:
        kinds = [value.type.WhichOneof("value") for value in model.graph.output]
        check_destination(args.output, is_one_array=kinds in (["tensor_type"], [None]))
    with equal_threads(args.threads) as threads:
        start = time.perf_counter()
        mod = graph.from_onnx(model, {name: array.shape for name, array in inputs.items()})
        del model
        run = graph.build(mod, target=args.target, log=args.log)
        compiling, result = time.perf_counter() - start, run(inputs)
        outputs = _by_name(names, [result] if len(names) == 1 else result)
        for name, array in outputs.items():
            print(f"{name}: {array.dtype} {array.shape} {_preview(array)}")
        if args.output:
            save_outputs(args.output, outputs)
        calls, agrees = {"tedsl": lambda: run(inputs)}, True
        if args.compare:
            calls["ONNX Runtime"] = peer = _onnx_runtime(args.model, inputs, threads)
            agrees = _compare(outputs, _by_name(names, peer()), args.tolerance)
        if args.time:
            print(f"imported and compiled in {compiling:.2f} s; threads: {threads}")
            for side, seconds in time_calls(calls).items():
                print(f"{side}: {seconds * 1e3:.4g} ms per run")
    return 0 if agrees else 1


def _check_input(declared: Any, array: np.ndarray) -> None:
    """Explain a mismatch before the time to compile is spent."""
    from tedsl.frontend.onnx.files import DTYPES, declared_sizes

    where, sizes = f"the input {declared.name!r}", declared_sizes(declared.type)
    if not declared.type.HasField("tensor_type"):
        raise ArgumentError(f"{where} is not a tensor; run this model with graph.from_onnx")
    if (dtype := DTYPES.get(declared.type.tensor_type.elem_type)) not in (None, array.dtype.name):
        raise DTypeError(f"{where} holds {array.dtype.name}, but the model takes {dtype}")
    if sizes is not None and (
        len(sizes) != array.ndim
        or any(type(a) is int and a != b for a, b in zip(sizes, array.shape, strict=True))
    ):
        raise ShapeError(f"{where} has shape {array.shape}, but the model declares {tuple(sizes)}")


def _by_name(names: Sequence[str], values: Sequence[Any]) -> Arrays:
    """The arrays among outputs. Those of a sequence are named `name.0`, `name.1` and so on."""
    arrays: Arrays = {}
    for name, value in zip(names, values, strict=True):
        value = next(iter(value.fields), None) if isinstance(value, graph.Data) else value
        if isinstance(value, list):
            arrays |= {f"{name}.{n}": item for n, item in enumerate(value)}
        elif value is not None:
            arrays[name] = value
    return arrays


def _preview(array: np.ndarray) -> str:
    return np.array2string(array.ravel(), 200, precision=4, threshold=8, edgeitems=3)


def _onnx_runtime(path: Path, inputs: Arrays, threads: int) -> Callable[[], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    native = {
        n: x.astype(x.dtype.newbyteorder("="), order="C", copy=False) for n, x in inputs.items()
    }
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        session.run(None, native)
    except Exception as error:  # Its errors have no other common base.
        raise TedslError(f"ONNX Runtime cannot run this model: {error}") from None
    return lambda: session.run(None, native)


def _compare(ours: Mapping[str, Any], theirs: Mapping[str, Any], tolerance: float) -> bool:
    verdicts = []
    for name in {**ours, **theirs}:
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or (a.shape, a.dtype) != (b.shape, b.dtype):
            close, detail = (
                False,
                "which has none" if b is None else f"which has {b.dtype} {b.shape}",
            )
        else:
            differs = (a != b) & ~(np.isnan(a) & np.isnan(b))
            gap = np.abs(a[differs].astype("float64") - b[differs]).max(initial=0)
            is_float = a.dtype.kind == "f"
            close = np.allclose(a, b, tolerance, tolerance, True) if is_float else not differs.any()
            detail = f"largest difference {gap:.3g}"
        print(f"{name}: {'matches' if close else 'DIFFERS from'} ONNX Runtime, {detail}")
        verdicts.append(close)
    return all(verdicts)
