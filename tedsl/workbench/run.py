"""`tedsl run`: run an ONNX model on arrays from files, and save, time or compare the result."""

import argparse
import time
import zipfile
from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.errors import ArgumentError, DTypeError, FileError, ShapeError, TedslError
from tedsl.workbench.timing import equal_threads, time_calls

Arrays = dict[str, np.ndarray]


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
    from tedsl.graph.onnx.files import free_inputs, load_model

    model = load_model(args.model)
    names = [value.name for value in model.graph.output]
    inputs = _read_inputs(args.input, [value.name for value in free_inputs(model.graph)])
    for value in free_inputs(model.graph):
        _check_input(value, inputs[value.name])
        # The arrays give every size. Some exporters use one name for sizes that differ.
        value.type.tensor_type.ClearField("shape")
    if args.output:
        _check_destination(args.output, model.graph.output)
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
            _save(args.output, outputs)
        calls, agrees = {"tedsl": lambda: run(inputs)}, True
        if args.compare:
            calls["ONNX Runtime"] = peer = _onnx_runtime(args.model, inputs, threads)
            agrees = _compare(outputs, _by_name(names, peer()), args.tolerance)
        if args.time:
            print(f"imported and compiled in {compiling:.2f} s; threads: {threads}")
            for side, seconds in time_calls(calls).items():
                print(f"{side}: {seconds * 1e3:.4g} ms per run")
    return 0 if agrees else 1


def _read(path: str) -> np.ndarray | Arrays:
    try:
        with open(path, "rb") as file:
            loaded = np.load(file)
            return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile):
        raise FileError(f"{path} is not a .npy or .npz file of numbers, or is cut short") from None


def _read_inputs(words: Sequence[str], names: Sequence[str]) -> Arrays:
    inputs: Arrays = {}
    for word in words:
        # Both a name and a path may hold an equals sign.
        name = max((n for n in names if word.startswith(f"{n}=")), key=len, default=None)
        if name is None and "=" in word and not Path(word).exists():
            raise ArgumentError(
                f"the model has no input {word.partition('=')[0]!r}; it has {names}"
            )
        found = _read(str(Path(word if name is None else word[len(name) + 1 :]).expanduser()))
        if isinstance(found, np.ndarray):
            if name is None and len(names) != 1:
                raise ArgumentError(f"say which of the inputs {names} this is: --input NAME={word}")
            found = {name or names[0]: found}
        elif name is not None:
            if name not in found and len(found) != 1:
                raise ArgumentError(f"{word}: the file has no array {name!r}, but {list(found)}")
            found = {name: found.get(name, next(iter(found.values())))}
        for key in found.keys() & names:
            if key in inputs:
                raise ArgumentError(f"the input {key!r} is given twice")
            inputs[key] = found[key]
    if missing := [name for name in names if name not in inputs]:
        wanted = " ".join(f"--input {name}=FILE.npy" for name in missing)
        raise ArgumentError(f"the model needs {wanted}")
    return inputs


def _check_input(declared: Any, array: np.ndarray) -> None:
    """Explain a mismatch before the time to compile is spent."""
    from tedsl.graph.onnx.files import DTYPES, declared_sizes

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


def _check_destination(path: Path, outputs: Sequence[Any]) -> None:
    is_one_array = len(outputs) == 1 and outputs[0].type.WhichOneof("value") in (
        "tensor_type",
        None,
    )
    if path.suffix.lower() not in [".npz", ".npy"][: 1 + is_one_array]:
        raise ArgumentError(f"--output must be a .npz file, or for one array a .npy, but is {path}")
    if not path.parent.is_dir():
        raise FileError(f"cannot write {path}: there is no folder {path.parent}")


def _save(path: Path, outputs: Arrays) -> None:
    try:
        if path.suffix.lower() == ".npy":
            with path.open("wb") as file:
                np.save(file, next(iter(outputs.values())))
            return
        # `np.savez` takes names as keywords, so an output could not be called "file".
        with zipfile.ZipFile(path, "w") as archive:
            for name, array in outputs.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.save(member, array)
    except OSError as error:
        raise FileError(f"cannot write {path}: {error.strerror or error}") from None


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
