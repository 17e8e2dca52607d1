"""The methods and attributes of NumPy's arrays, and Python's operators that assign."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Value, broadcast_shapes, decided
from tedsl.tracing.syntax import creation, shapes, statistics, views
from tedsl.tracing.syntax.operands import Array, ArrayLike, array, ops, static
from tedsl.tracing.syntax.scope import scope

# The methods that are NumPy's function of the same name.
AS_FUNCTIONS = frozenset(
    """
    all any argmax argmin argpartition argsort clip cumprod cumsum diagonal dot max mean min nonzero
    prod ravel repeat round searchsorted squeeze std sum swapaxes take trace var
    """.split()  # noqa: SIM905
)


def _listed(given: tuple[object, ...]) -> object:
    """`x.reshape(2, 3)` is `x.reshape((2, 3))`."""
    return given[0] if len(given) == 1 else given


def _reshape(x: Array, *shape: object, order: str = "C") -> Array:
    return shapes.reshape(x, _listed(shape), order)


def _transpose(x: Array, *axes: int) -> Array:
    return shapes.transpose(x, _listed(axes) if axes else None)  # type: ignore[arg-type]


def length(x: Array) -> int:
    if not x.ndim:
        raise DTypeError("a tensor of rank 0 has no len()")
    return static(x.shape[0], "len()")


def _flat(x: Array) -> Array:
    """Unlike `ravel`, it writes through to an array of any layout."""
    return views.view(
        x, lambda whole: ops.reshape(whole, (-1,)), lambda old, new: ops.reshape_like(new, old)
    )


def _item(x: Array) -> Value:
    """As Python's numbers are, it is weak."""
    element = ops.reshape(x, ())[()]
    if not isinstance(element, Value) or x.dtype == dtypes.BOOL:
        return element
    if dtypes.is_float(x.dtype):
        return Value(element.to("float64"), "literal")
    return Value(element.to(dtypes.INDEX), "index")


def _view(x: Array, dtype: DTypeLike | None = None) -> Array:
    if dtype is None:
        return x[...]
    write = lambda old, new: ops.reinterpret(new, old.dtype)  # noqa: E731
    return views.view(x, lambda whole: ops.reinterpret(whole, dtype), write, views.is_contiguous(x))


METHODS: dict[str, Callable[..., object]] = {
    "conj": shapes.real,
    "conjugate": shapes.real,
    "copy": lambda x, order="C": creation.copy(x, order),
    "fill": views.assign,
    "flatten": lambda x, order="C": creation.copy(shapes.ravel(x, order), "C"),
    "item": _item,
    "reshape": _reshape,
    "sort": lambda x, axis=-1, kind=None: views.assign(x, statistics.sort(x, axis)),
    "transpose": _transpose,
    "view": _view,
}
ATTRIBUTES: dict[str, Callable[[Array], object]] = {
    "T": shapes.transpose,
    "flat": _flat,
    "imag": creation.zeros_like,
    "itemsize": lambda x: np.dtype(x.dtype).itemsize,
    "mT": shapes.matrix_transpose,
    "nbytes": lambda x: shapes.size(x) * np.dtype(x.dtype).itemsize,
    "real": shapes.real,
    "size": shapes.size,
}


def write_result(target: Array, result: ArrayLike, name: str) -> Array:
    """Store a result as `out=` does: it may be broadcast, and narrowed within its kind."""
    views.check_writable(target)
    value = array(result)
    if not np.can_cast(value.dtype, target.dtype, "same_kind"):
        raise DTypeError(
            f"{name} gives {value.dtype}, which cannot be written into {target.dtype}; "
            "convert it with .astype"
        )
    shape = broadcast_shapes(target.shape, value.shape, name=name)
    sizes = zip(shape, target.shape, strict=False)
    if len(shape) > target.ndim or any(decided(a == b) is False for a, b in sizes):
        raise ShapeError(f"{name} gives the shape {shape}, which does not fit in {target.shape}")
    views.assign(target, value)
    return target


def augmented(x: Array, result: Array, name: str) -> Array:
    """What `x += y` binds the name to, given `x + y`."""
    # NumPy's reductions give scalars, which are never changed.
    is_scalar = not x.ndim and not isinstance(x, views.View)
    return write_result(x, result, name) if scope().in_place and not is_scalar else result
