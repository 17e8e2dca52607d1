"""Operators that keep the elements in their order and change only the shape."""

import math
from collections.abc import Sequence
from itertools import pairwise

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import Axis, Tensor, Value, as_value, exact_quotient
from tedsl.lang.sizes import MOST_AXES
from topi.axes import DynamicAxes, axes_from, axis_flags, spread
from topi.shapes import (
    is_exactly,
    is_read,
    named,
    normalize_axes,
    normalize_axis,
    pick,
    product,
    ravel,
    sizes_from,
    unravel,
)
from topi.signature import DynamicSizes, Size, operator


def _identical(a: Size, b: Size) -> bool:
    return as_value(a).raw is as_value(b).raw


def _cuts(old: Sequence[Size], new: Sequence[Size]) -> list[tuple[int, int]]:
    """The places where both shapes can be cut, so that the pieces have equally many elements."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        for j in range(cuts[-1][1] + 1, len(new)):
            pieces = (old[:i], new[:j]), (old[i:], new[j:])
            if any(_identical(product(a), product(b)) for a, b in pieces):
                cuts.append((i, j))
                break
    return [*cuts, (len(old), len(new))]


def reshaped(data: Tensor, shape: Sequence[Size], name: str) -> Tensor:
    """`data` in a shape with as many elements. Axes that do not change keep plain indices."""
    old = [size for size in data.shape if not is_exactly(size, 1)]
    new = [size for size in shape if not is_exactly(size, 1)]

    def element(*index: Axis) -> Value:
        at = [i for i, size in zip(index, shape, strict=True) if not is_exactly(size, 1)]
        source: list[Size] = []
        for (i, j), (next_i, next_j) in pairwise(_cuts(old, new)):
            source += unravel(ravel(at[j:next_j], new[j:next_j]), old[i:next_i])
        return data[tuple(0 if is_exactly(size, 1) else source.pop(0) for size in data.shape)]

    return te.compute(shape, element, name=name)


def flattened(data: Tensor) -> Tensor:
    """`data` as a vector."""
    return data if data.ndim == 1 else reshaped(data, (product(data.shape),), f"{data.name}.flat")


def along(data: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """The tensor and axis to work on, where None means the flattened data, as in NumPy."""
    data = flattened(data) if axis is None or not data.ndim else data
    return data, normalize_axis(axis or 0, data.ndim)


def with_axis_in_middle(data: Tensor, axis: Tensor) -> Tensor:
    """The data with three axes: all before the `axis` that a tensor holds, it, and all after it."""
    (at,) = axes_from([axis], data.ndim)
    sides = [[at > n, at == n, at < n] for n in range(data.ndim)]
    shape = [
        product([te.if_then_else(sides[n][part], size, 1) for n, size in enumerate(data.shape)])
        for part in range(3)
    ]
    return reshaped(data, [named(size, "grouped.size") for size in shape], "grouped")


def _decoded(shape: tuple[Size, ...], codes: tuple[Size, ...], allowzero: bool) -> list[Size]:
    """The new shape with each code but -1 replaced."""
    prefix = f"reshape: cannot reshape {shape} to {codes}"
    pending, rest, sizes = list(codes), list(shape), []

    def consume(count: int, code: int) -> list[Size]:
        if len(rest) < count:
            raise ShapeError(f"{prefix}: the code {code} runs past the last axis")
        return [rest.pop(0) for _ in range(count)]

    while pending:
        code = pending.pop(0)
        if isinstance(code, Value) or code > 0 or code == -1 or (code == 0 and allowzero):
            if is_read(code) and not allowzero:
                if not rest:
                    te.require(code != 0, f"{prefix}: the code 0 runs past the last axis")
                code = te.if_then_else(code == 0, rest[0], code) if rest else code
            sizes.append(code)
            del rest[:1]
        elif code in (0, -2):
            sizes += consume(len(rest) if code else 1, code)
        elif code == -3:
            sizes.append(product(consume(2, code)))
        elif code == -4 and len(pending) >= 2:
            sizes += _completed([pending.pop(0), pending.pop(0)], consume(1, code)[0], prefix)
        else:
            problem = "needs two sizes after it" if code == -4 else "is unknown"
            raise ArgumentError(f"{prefix}: the code {code} {problem}")
    return _completed(sizes, product(shape), prefix)


def _completed(sizes: list[Size], total: Size, prefix: str) -> list[Size]:
    """The sizes, with a -1 among them replaced so that their product is `total`."""
    gaps = [size == -1 if is_read(size) else is_exactly(size, -1) for size in sizes]
    for size, gap in zip(sizes, gaps, strict=True):
        te.require(te.any(gap, size >= 0), f"{prefix}: a size is negative")
    count = sum(te.if_then_else(gap, 1, 0) for gap in gaps)
    te.require(count <= 1, f"{prefix}: only one size can be -1")

    known = product([te.if_then_else(gap, 1, size) for size, gap in zip(sizes, gaps, strict=True)])
    if any(gap is not False for gap in gaps):
        exact = not is_read(known)
        missing = exact_quotient(total, known) if exact else total // known
        if not exact or is_exactly(known, 0):
            te.require((count == 0) | (known != 0), f"{prefix}: beside a 0, -1 could be anything")
        sizes = [te.if_then_else(gap, missing, s) for s, gap in zip(sizes, gaps, strict=True)]
    if any(map(is_read, sizes)):
        # A product that wraps around could match by accident, so floats check it first.
        rough = math.prod(as_value(size).astype("float64") for size in sizes)
        te.require(rough < 2.0**62, f"{prefix}: the numbers of elements differ")
    sizes = [named(size, f"reshape.size{n}") for n, size in enumerate(sizes)]
    te.require(product(sizes) == total, f"{prefix}: the numbers of elements differ")
    return sizes


@operator
def reshape(data: Tensor, newshape: DynamicSizes, allowzero: bool = False) -> Tensor:
    """Give the same elements, in row-major order, another shape.

    `newshape` is read from the left, with a cursor that moves along the input's axes:

    - A positive number or a size expression is that size.
    - 0 copies the size under the cursor, or with `allowzero` is a real 0.
    - -1, at most once, is whatever keeps the number of elements.
    - -2 copies all remaining sizes.
    - -3 merges the next two axes.
    - -4, a, b splits the next axis into a and b, one of which may be -1.

    `newshape` may be an integer vector that is known only at run time, with the codes 0 and -1.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.reshape)(np.zeros((2, 3, 4)), (0, -1)).shape
    (2, 12)
    """
    shape = _decoded(data.shape, sizes_from(newshape, "newshape"), allowzero)
    return reshaped(data, shape, "reshape")


@operator
def reshape_like(data: Tensor, shape_like: Tensor) -> Tensor:
    """Give the elements of `data` the shape of `shape_like`, whose values are not read.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.reshape_like)(np.arange(4), np.zeros((2, 2))).tolist()
    [[0, 1], [2, 3]]
    """
    te.require(
        product(data.shape) == product(shape_like.shape),
        f"reshape_like: cannot reshape {data.shape} to {shape_like.shape}",
    )
    return reshaped(data, shape_like.shape, "reshape_like")


@operator
def expand_dims(data: Tensor, axis: int | Tensor, num_newaxis: int = 1) -> Tensor:
    """Insert `num_newaxis` axes of size 1 before `axis`; -1 appends them.

    `axis` may be an integer vector that is known only at run time, with the place of each new axis
    in the result.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.expand_dims)(np.zeros((2, 3)), 1, 2).shape
    (2, 1, 1, 3)
    """
    if not 0 <= num_newaxis <= MOST_AXES:
        raise ArgumentError(f"num_newaxis must be from 0 to {MOST_AXES}, but got {num_newaxis}")
    if isinstance(axis, Tensor):
        if num_newaxis != 1:
            raise ArgumentError(f"a tensor of axes needs num_newaxis=1, but got {num_newaxis}")
        flags = axis_flags(axis, data.ndim + len(sizes_from(axis, "axis")))
        sizes = [
            te.if_then_else(flag == 1, 1, pick(n - sum(flags[:n]), data.shape))
            for n, flag in enumerate(flags)
        ]
        return reshaped(data, [named(size, "expand_dims.size") for size in sizes], "expand_dims")
    axis = normalize_axis(axis, data.ndim + 1)
    return te.compute(
        (*data.shape[:axis], *[1] * num_newaxis, *data.shape[axis:]),
        lambda *index: data[index[:axis] + index[axis + num_newaxis :]],
        name="expand_dims",
    )


def _squeezed(data: Tensor, axes: Tensor) -> Tensor:
    flags = axis_flags(axes, data.ndim)
    for flag, size in zip(flags, data.shape, strict=True):
        te.require((flag == 0) | (size == 1), f"a listed axis of {data.shape} does not have size 1")
    places = [te.if_then_else(flag == 1, -1, n - sum(flags[:n])) for n, flag in enumerate(flags)]
    sizes = spread(data.shape, places, [1] * (data.ndim - len(sizes_from(axes, "axis"))))
    return reshaped(data, [named(size, "squeeze.size") for size in sizes], "squeeze")


@operator
def squeeze(data: Tensor, axis: DynamicAxes = None) -> Tensor:
    """Remove the listed axes, each of size 1. None removes all such axes of a static shape.

    The list may be an integer vector that is known only at run time.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.squeeze)(np.zeros((1, 3, 1))).shape
    (3,)
    """
    if isinstance(axis, Tensor):
        return _squeezed(data, axis)
    if axis is None:
        if not all(isinstance(size, int) for size in data.shape):
            raise ShapeError(f"axis must be given, since the shape {data.shape} is not static")
        axis = [n for n, size in enumerate(data.shape) if size == 1]
    axes = normalize_axes(axis, data.ndim)
    for n in axes:
        te.require(data.shape[n] == 1, f"squeeze: axis {n} of {data.shape} does not have size 1")
    kept = [n for n in range(data.ndim) if n not in axes]
    return te.compute(
        [data.shape[n] for n in kept],
        lambda *index: data[[0 if n in axes else index[kept.index(n)] for n in range(data.ndim)]],
        name="squeeze",
    )
