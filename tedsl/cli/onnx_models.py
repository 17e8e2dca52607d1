"""What `tedsl run` does for ONNX models alone: check the inputs, and consult ONNX Runtime."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx

from tedsl.cli.array_files import Arrays
from tedsl.errors import ArgumentError, DTypeError, ShapeError, TedslError
from tedsl.frontend.onnx.files import DTYPES, declared_sizes


def check_input(declared: onnx.ValueInfoProto, array: np.ndarray) -> None:
    """Explain a mismatch before the time to compile is spent."""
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


def onnx_runtime(path: Path, inputs: Arrays, threads: int) -> Callable[[], list[object]]:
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


def compare(ours: Arrays, theirs: Arrays, tolerance: float) -> bool:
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
