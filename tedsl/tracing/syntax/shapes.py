"""NumPy's functions that rearrange an array without copying it. Each gives a view."""

from collections.abc import Sequence

import numpy as np

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import broadcast_shapes, simplified
from tedsl.tracing.syntax.indexing import WHOLE
from tedsl.tracing.syntax.operands import (
    Array,
    ArrayLike,
    Shape,
    Size,
    array,
    arrays,
    as_tuple,
    ops,
    static,
)
from tedsl.tracing.syntax.views import is_contiguous, perhaps_view, view
from topi.shapes import normalize_axes, normalize_axis, product
from topi.signature import Axes


def shape(a: ArrayLike) -> Shape:
    return tuple(getattr(a, "shape", ()))


def ndim(a: ArrayLike) -> int:
    return len(shape(a))


def size(a: ArrayLike, axis: int | None = None) -> Size:
    return product(shape(a)) if axis is None else shape(a)[normalize_axis(axis, ndim(a))]


def reshape(a: ArrayLike, shape: object, order: str = "C") -> Array:
    x, sizes = array(a), as_tuple(shape)
    if order == "F":
        return transpose(reshape(transpose(x), sizes[::-1]))
    if order != "C":
        raise ArgumentError(f'the order of a tensor is "C" or "F", but got {order!r}')
    # Every negative size is the unknown one to NumPy, where topi has other uses for them.
    sizes = tuple(-1 if isinstance(n, int | np.integer) and n < 0 else n for n in sizes)
    return _reshaped(x, sizes, "reshape", copies=False)


def ravel(a: ArrayLike, order: str = "C") -> Array:
    if order not in ("C", "F"):
        raise ArgumentError(f'the order of a tensor is "C" or "F", but got {order!r}')
    return _reshaped(transpose(a) if order == "F" else array(a), (-1,), "ravel", copies=True)


def _reshaped(x: Array, sizes: Shape, name: str, copies: bool) -> Array:
    """`copies` says that NumPy copies whatever is not contiguous, even where it need not."""

    def read(whole: Array) -> Array:
        return ops.reshape(whole, sizes, True)

    def write(old: Array, new: Array) -> Array:
        return ops.reshape_like(new, old)

    result = view(x, read, write, is_contiguous(x))
    if is_contiguous(x) or (not copies and _only_splits(x.shape, result.shape)):
        return result
    return perhaps_view(x, read, name)


def _only_splits(old: Shape, new: Shape) -> bool:
    """Whether a reshape joins no axes, so that it is a view whatever the strides are."""
    if not all(isinstance(n, int) for n in (*old, *new)):
        return False
    ends = {product(new[:n]) for n in range(len(new) + 1)}
    return all(product(old[:n]) in ends for n in range(len(old)))


def transpose(a: ArrayLike, axes: Sequence[int] | None = None) -> Array:
    x = array(a)
    order = normalize_axes(range(x.ndim)[::-1] if axes is None else as_tuple(axes), x.ndim)
    back = np.argsort(order).tolist()
    same = is_contiguous(x) and list(order) == sorted(order)
    return view(x, lambda t: ops.transpose(t, order), lambda _, t: ops.transpose(t, back), same)


def swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    first, second = (normalize_axis(axis, a.ndim) for axis in (axis1, axis2))
    order[first], order[second] = second, first
    return transpose(a, order)


def matrix_transpose(x: Array) -> Array:
    return swapaxes(x, -1, -2)


def moveaxis(a: Array, source: Axes, destination: Axes) -> Array:
    sources, targets = (normalize_axes(as_tuple(axes), a.ndim) for axes in (source, destination))
    if len(sources) != len(targets):
        raise ArgumentError(f"cannot move the axes {source} to {destination}")
    order = [axis for axis in range(a.ndim) if axis not in sources]
    for target, axis in sorted(zip(targets, sources, strict=True)):
        order.insert(target, axis)
    return transpose(a, order)


def squeeze(a: Array, axis: Axes = None) -> Array:
    def write(old: Array, new: Array) -> Array:
        return ops.reshape_like(new, old)

    return view(array(a), lambda whole: ops.squeeze(whole, axis), write, is_contiguous(array(a)))


def expand_dims(a: ArrayLike, axis: Axes) -> Array:
    x, count = array(a), len(as_tuple(axis))
    new = normalize_axes(as_tuple(axis), x.ndim + count)
    return x[tuple(None if n in new else WHOLE for n in range(x.ndim + count))]


def atleast_1d(a: ArrayLike) -> Array:
    return array(a) if ndim(a) else array(a)[None]


def atleast_2d(a: ArrayLike) -> Array:
    x = array(a)
    return x if x.ndim > 1 else x[(None,) * (2 - x.ndim)]


def atleast_3d(a: ArrayLike) -> Array:
    x = atleast_2d(a)
    return x if x.ndim > 2 else x[..., None]


def flip(m: Array, axis: Axes = None) -> Array:
    return view(m, lambda whole: ops.flip(whole, axis), lambda _, new: ops.flip(new, axis))


def flipud(m: Array) -> Array:
    return flip(m, 0)


def fliplr(m: Array) -> Array:
    return flip(m, 1)


def rot90(m: Array, k: int = 1, axes: tuple[int, int] = (0, 1)) -> Array:
    if k % 2 == 0:
        return flip(m, axes if k % 4 else ())
    return swapaxes(flip(m, axes[k % 4 == 1]), *axes)


def broadcast_to(array: Array, shape: object) -> Array:
    (x,) = arrays(array)
    return view(x, lambda whole: ops.broadcast_to(whole, as_tuple(shape)))


def broadcast_arrays(*args: ArrayLike) -> tuple[Array, ...]:
    given = arrays(*args)
    common = broadcast_shapes(*(x.shape for x in given))
    return tuple(broadcast_to(x, common) for x in given)


def diagonal(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    def read(whole: Array) -> Array:
        planes = moveaxis(whole, (axis1, axis2), (-2, -1))
        corner = planes[..., max(-offset, 0) :, max(offset, 0) :]
        rows, columns = corner.shape[-2:]
        length = simplified(te.minimum(rows, columns))
        return ops.einsum("...ii->...i", corner[..., :length, :length])

    return view(a, read)


def sliding_window_view(x: Array, window_shape: object, axis: Axes = None) -> Array:
    sizes = as_tuple(window_shape)
    axes = range(x.ndim) if axis is None else [normalize_axis(n, x.ndim) for n in as_tuple(axis)]
    if len(sizes) != len(axes):
        raise ShapeError(f"got windows of shape {sizes} for {len(axes)} axes")

    def read(whole: Array) -> Array:
        for length, along in zip(sizes, axes, strict=True):
            whole = ops.sliding_window(whole, length, along)
        return whole

    return view(x, read)


def array_split(ary: Array, indices_or_sections: object, axis: int = 0) -> list[Array]:
    axis, cuts = normalize_axis(axis, ary.ndim), as_tuple(indices_or_sections)
    if isinstance(count := indices_or_sections, int | np.integer):
        if count < 1:
            raise ArgumentError(f"the number of sections must be positive, but got {count}")
        least, extra = ary.shape[axis] // int(count), ary.shape[axis] % int(count)
        cuts = tuple(simplified(n * least + te.minimum(n, extra)) for n in range(1, count))
    bounds = zip((None, *cuts), (*cuts, None), strict=True)
    return [ary[(*[WHOLE] * axis, slice(*bound))] for bound in bounds]


def split(ary: Array, indices_or_sections: object, axis: int = 0) -> list[Array]:
    if isinstance(indices_or_sections, int | np.integer):
        ops.split(ary, indices_or_sections, axis)  # For its check that the sections are equal.
    return array_split(ary, indices_or_sections, axis)


def vsplit(ary: Array, indices_or_sections: object) -> list[Array]:
    return split(ary, indices_or_sections, 0)


def hsplit(ary: Array, indices_or_sections: object) -> list[Array]:
    return split(ary, indices_or_sections, min(ary.ndim - 1, 1))


def unstack(x: Array, *, axis: int = 0) -> tuple[Array, ...]:
    if not x.ndim:
        raise ShapeError("a tensor of rank 0 cannot be unpacked or looped over")
    axis = normalize_axis(axis, x.ndim)
    count = static(x.shape[axis], "looping over a tensor")
    return tuple(x[(*[WHOLE] * axis, n)] for n in range(count))


def real(val: Array) -> Array:
    return val
