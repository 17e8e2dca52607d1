"""`tedsl run`: run a model on arrays from files, and save, time or compare the result."""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from tedsl import graph
from tedsl.cli.array_files import Arrays, check_destination, read_inputs, save_outputs
from tedsl.errors import ArgumentError, TedslError
from tedsl.loading import load
from tedsl.runtime import Kernel, archive, get_num_threads
from tedsl.tools import timing
from tedsl.tools.options import check_amount


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s model [options]"  # After --input, the model would be one more input.
    add = parser.add_argument
    add("model", type=Path, help="an ONNX file, or a graph or kernel that .save wrote")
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
    add("--target", help="the CPU to compile for (this one)")
    add("--log", type=Path, metavar="FILE", help="use the schedules that `tedsl tune` recorded")


def main(args: argparse.Namespace) -> int:
    check_amount(args.tolerance, "--tolerance")
    with timing.equal_threads(args.threads):
        return _run_saved(args) if archive.is_archive(args.model) else _run_onnx(args)


def _run_saved(args: argparse.Namespace) -> int:
    if args.compare or args.log:
        option = "--compare" if args.compare else "--log"
        raise ArgumentError(f"{option} needs an ONNX model, and {args.model} is already compiled")
    start = time.perf_counter()
    run = load(args.model, args.target)
    loading = time.perf_counter() - start
    if isinstance(run, Kernel):
        params, names = run.signature.inputs, [param.name for param in run.signature.outputs]
        inputs = read_inputs(args.input, [param.name for param in params])
        call = partial(run, *(inputs[p.name] if p.is_array else inputs[p.name][()] for p in params))
    else:
        call, names = partial(run, read_inputs(args.input, list(run.names))), _output_names(run)
    outputs = _by_name(names, call())
    if args.output:
        check_destination(args.output, is_one_array=len(outputs) == 1)
    _deliver(outputs, args.output)
    if args.time:
        _print_times({"tedsl": call}, f"loaded in {loading:.2f} s")
    return 0


def _output_names(run: graph.Executable) -> list[str]:
    return list(getattr(run, "output_names", None) or ["output"])


def _run_onnx(args: argparse.Namespace) -> int:
    for package in ["onnx", "onnxruntime"][: 1 + args.compare]:
        if find_spec(package) is None:
            raise TedslError(f"this needs the package {package}: pip install {package}")
    from tedsl.cli.onnx_models import check_input, compare, onnx_runtime
    from tedsl.frontend.onnx.files import free_inputs, load_model

    model = load_model(args.model)
    names = [value.name for value in model.graph.output]
    inputs = read_inputs(args.input, [value.name for value in free_inputs(model.graph)])
    for value in free_inputs(model.graph):
        check_input(value, inputs[value.name])
        # The arrays give every size. Some exporters use one name for sizes that differ.
        value.type.tensor_type.ClearField("shape")
    if args.output:
        kinds = [value.type.WhichOneof("value") for value in model.graph.output]
        check_destination(args.output, is_one_array=kinds in (["tensor_type"], [None]))
    start = time.perf_counter()
    mod = graph.from_onnx(model, {name: array.shape for name, array in inputs.items()})
    del model
    run = graph.build(mod, target=args.target or "llvm", log=args.log)
    compiling = time.perf_counter() - start
    _deliver(outputs := _by_name(names, run(inputs)), args.output)
    calls: dict[str, Callable[[], object]] = {"tedsl": partial(run, inputs)}
    agrees = True
    if args.compare:
        calls["ONNX Runtime"] = peer = onnx_runtime(args.model, inputs, get_num_threads())
        theirs = peer()
        agrees = compare(
            outputs, _by_name(names, theirs if names[1:] else theirs[0]), args.tolerance
        )
    if args.time:
        _print_times(calls, f"imported and compiled in {compiling:.2f} s")
    return 0 if agrees else 1


def _by_name(names: Sequence[str], result: object) -> Arrays:
    """The arrays of a result. Those of a tuple or a sequence are `name.0`, `name.1` and so on."""
    values = result if len(names) > 1 and isinstance(result, tuple | list) else [result]
    arrays: Arrays = {}
    for name, value in zip(names, values, strict=True):
        if isinstance(value, graph.Data):
            value = value.fields[0] if len(value.fields) == 1 else value.fields
        if isinstance(value, tuple | list):
            for n, item in enumerate(value):
                arrays |= _by_name([f"{name}.{n}"], item)
        elif isinstance(value, np.ndarray):
            arrays[name if name not in arrays else f"{name}.{len(arrays)}"] = value
    return arrays


def _deliver(outputs: Arrays, destination: Path | None) -> None:
    for name, array in outputs.items():
        preview = np.array2string(array.ravel(), 200, precision=4, threshold=8, edgeitems=3)
        print(f"{name}: {array.dtype} {array.shape} {preview}")
    if destination:
        save_outputs(destination, outputs)


def _print_times(calls: Mapping[str, Callable[[], object]], preparation: str) -> None:
    print(f"{preparation}; threads: {get_num_threads()}")
    rounds = timing.time_rounds(calls)
    for side, seconds in rounds.items():
        print(f"{side}: {statistics.median(seconds) * 1e3:.4g} ms per run")
    if not timing.is_trustworthy(rounds.values()):
        print(f"These times {timing.BUSY}")
