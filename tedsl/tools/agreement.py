"""Whether two results are the same, up to rounding."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tedsl.arrays import BFLOAT16, from_dlpack, holds_floats, standard
from tedsl.errors import ArgumentError
from tedsl.runtime.cuda.arrays import to_host
from tedsl.runtime.cuda.dlpack import gpu_of

# Loose enough for a long sum in another order, or for Winograd's convolution.
_TOLERANCES = {"bfloat16": 6e-2, "float16": 2e-2, "float32": 2e-4, "float64": 1e-9}


def arrays_in(result: Any) -> list[np.ndarray]:
    """A copy of each array in a result, which the next call cannot overwrite."""
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, tuple | list):
        return [array for part in result for array in arrays_in(part)]
    if gpu_of(result) is not None:
        return [to_host(result)]
    if not isinstance(result, np.ndarray) and str(getattr(result, "dtype", "")).endswith(BFLOAT16):
        result = from_dlpack(result) if hasattr(result, "__dlpack__") else result
    return [] if result is None else [np.asarray(result).copy()]


def difference(found: Any, expected: Any, tolerance: float | None = None) -> str | None:
    """How two results differ, if they do.

    Floats may be off by `tolerance` times the sum of the expected value and the typical one.
    """
    if isinstance(found, Mapping) and isinstance(expected, Mapping):
        if found.keys() != expected.keys():
            return f"it has the keys {list(found)}, not {list(expected)}"
        found = [found[key] for key in expected]
    ours, theirs = arrays_in(found), arrays_in(expected)
    if len(ours) != len(theirs):
        return f"it has {len(ours)} arrays, not {len(theirs)}"
    for n, (a, b) in enumerate(zip(ours, theirs, strict=True)):
        subject = f"array {n}" if len(ours) > 1 else "it"
        if a.shape != b.shape:
            return f"{subject} has shape {a.shape}, not {b.shape}"
        if (wrong := ~_close(a, b, tolerance)).any():
            first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            return (
                f"{subject} has {a[first]!s} at {list(first)}, not {b[first]!s}; "
                f"{wrong.sum()} of {wrong.size} elements differ"
            )
    return None


def _close(a: np.ndarray, b: np.ndarray, tolerance: float | None) -> np.ndarray:
    usual = [_TOLERANCES.get(x.dtype.name, 1e-9) for x in (a, b) if holds_floats(x)]
    a, b = standard(a), standard(b)
    if not usual or not {a.dtype.kind, b.dtype.kind} <= set("biufc"):
        return np.asarray(a == b)
    tolerance = max(usual) if tolerance is None else tolerance
    # A median, since a mean would let a few huge values excuse all the others.
    sample = np.abs(b.ravel()[:: b.size // 4099 + 1].astype("float64"))
    sample = sample[np.isfinite(sample) & (sample > 0)]
    typical = 2 * np.median(sample) if sample.size else 0.0
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(a, b, tolerance, tolerance * typical, equal_nan=True))


def require_same(results: Mapping[str, Any], judge: str, tolerance: float | None = None) -> None:
    """Raise unless every result agrees with that of `judge`."""
    for name, result in results.items():
        if name != judge and (how := difference(result, results[judge], tolerance)):
            raise ArgumentError(f"the result of {name} differs from that of {judge}: {how}")
