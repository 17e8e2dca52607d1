"""NumPy's functions that pick, drop and insert elements, and that convert indices."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from tedsl.errors import ArgumentError
from tedsl.tracing.syntax.arranging import concatenate, diag
from tedsl.tracing.syntax.indexing import WHOLE
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    array,
    arrays,
    as_tuple,
    cast,
    each,
    is_traced,
    library,
    ops,
    static,
)
from tedsl.tracing.syntax.shapes import moveaxis, ravel, unstack
from topi.shapes import normalize_axis, product


def _lines(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array and one of its axes. None stands for the only axis of the flattened array."""
    x = ravel(a) if axis is None else array(a)
    return x, normalize_axis(axis or 0, x.ndim)


def _known(places: object, name: str) -> np.ndarray | slice:
    if is_traced(places):
        raise ArgumentError(f"{name} needs places that are known while tracing; index with a mask")
    return places if isinstance(places, slice) else np.asarray(places)


def delete(arr: Array, obj: object, axis: int | None = None) -> Array:
    x, axis = _lines(arr, axis)
    kept = np.delete(np.arange(static(x.shape[axis], "delete")), _known(obj, "delete"))
    return ops.take(x, array(kept, x), axis)


def insert(arr: Array, obj: object, values: ArrayLike, axis: int | None = None) -> Array:
    """Before one position."""
    if not isinstance(obj, int | np.integer):
        raise ArgumentError("insert can be traced for one position; use np.concatenate")
    x, axis = _lines(array(arr, values), axis)
    new = cast(array(values, x), x.dtype)
    new = moveaxis(new[(None,) * (x.ndim - new.ndim)], 0, axis)
    new = ops.broadcast_to(new, (*x.shape[:axis], new.shape[axis], *x.shape[axis + 1 :]))
    before, after = (x[(*[WHOLE] * axis, part)] for part in (slice(obj), slice(obj, None)))
    return concatenate([before, new, after], axis)


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Array:
    x, axis = _lines(array(a, condition), axis)
    return ops.take(x, np.flatnonzero(array(condition, x)), axis)


def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return compress(ravel(array(condition, arr)), arr)


def choose(a: ArrayLike, choices: Sequence[ArrayLike], *, mode: str = "raise") -> Array:
    which, *options = arrays(a, *choices)
    common = reduce(ops.add, options, which)  # For its shape.
    table = ops.stack([ops.broadcast_to_like(x, common) for x in options])
    places = ops.take(library(which).arange(len(options)), which, 0, mode)
    return ops.take_along_axis(table, ops.broadcast_to_like(places, common)[None], 0)[0, ...]


def isin(element: ArrayLike, test_elements: ArrayLike, *, invert: bool = False) -> Array:
    x, tests = arrays(element, test_elements)
    found = ops.any(each.equal(x[..., None], ravel(tests)), -1)
    return ~found if invert else found


def resize(a: Array, new_shape: object) -> Array:
    flat, shape = ravel(a), as_tuple(new_shape)
    places = library(flat).arange(product(shape))
    return ops.reshape(ops.take(flat, places, 0, "wrap"), shape, True)


def diagflat(v: Array, k: int = 0) -> Array:
    return diag(ravel(v), k)


def block(arrays: object) -> Array:
    def depth(parts: object) -> int:
        return 1 + depth(parts[0]) if isinstance(parts, list) and parts else 0

    def rank(parts: object) -> int:
        return max(map(rank, parts)) if isinstance(parts, list) else np.ndim(parts)  # type: ignore[arg-type]

    def joined(parts: object) -> Array:
        if isinstance(parts, list):
            return concatenate(list(map(joined, parts)), -depth(parts))
        x = array(parts, arrays)  # type: ignore[arg-type]
        return x[(None,) * (axes - x.ndim) + (...,)]

    axes = max(depth(arrays), rank(arrays))
    return joined(arrays)


def apply_along_axis(
    func1d: Callable[..., ArrayLike], axis: int, arr: Array, *args: object, **named: object
) -> Array:
    """The function is traced for each line, as a Python loop would be."""
    axis = normalize_axis(axis, arr.ndim)

    def applied(x: Array) -> Array:
        if x.ndim == 1:
            return array(func1d(x, *args, **named), x)
        return ops.stack(list(map(applied, unstack(x))))

    result = applied(moveaxis(arr, axis, -1))
    added = result.ndim - arr.ndim + 1
    return moveaxis(result, range(-added, 0), range(axis, axis + added))


def unravel_index(indices: ArrayLike, shape: object) -> tuple[Array, ...]:
    sizes = as_tuple(shape)
    # Looking the indices up is what checks them.
    flat = ops.take(library(indices).arange(product(sizes)), array(indices), 0)
    return tuple(flat // product(sizes[n + 1 :]) % size for n, size in enumerate(sizes))


def ravel_multi_index(multi_index: Sequence[ArrayLike], dims: object, mode: str = "raise") -> Array:
    sizes, given = as_tuple(dims), arrays(*multi_index)
    count = library(given).arange
    places = (ops.take(count(size), at, 0, mode) for size, at in zip(sizes, given, strict=True))
    return reduce(ops.add, (at * product(sizes[n + 1 :]) for n, at in enumerate(places)))
