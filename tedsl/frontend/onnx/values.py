"""What converters need to know about a graph value: its type, and what it holds if it is a shape.

The entries of a small integer tensor may be known at import. Each is an int, a size expression or,
for a size that depends on data, a rank-0 graph value. Such a tensor is a constant or a call to
`from_scalars`, which is compiled only if some operator reads it as data.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.errors import ShapeError
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Constant, Expr, Literal, adopted, is_op_call
from tedsl.graph.ir.types import ANY, TensorType, size_variables
from tedsl.graph.typing.infer import type_of
from tedsl.lang import Value
from topi.shapes import normalize_axis

MOST_ENTRIES = 64
SHAPE_DTYPES = ("int64", "int32", "bool")


def is_tensor(x: Any) -> bool:
    return isinstance(x, Expr) and isinstance(type_of(x), TensorType)


def shape_of(x: Any) -> tuple[Any, ...]:
    return type_of(x).shape  # type: ignore[attr-defined]


def dtype_of(x: Any) -> str:
    return type_of(x).dtype  # type: ignore[attr-defined]


def rank_of(x: Any) -> int:
    return len(shape_of(x))


def axis_of(x: Expr, axis: int) -> int:
    """An axis of `x`, counted from the front."""
    return normalize_axis(axis, rank_of(x))


def cast(x: Expr, dtype: str) -> Expr:
    return x if dtype_of(x) == dtype else graph.cast(x, dtype)


def scalar(x: Expr) -> Expr:
    """A tensor of one element at rank 0. Exporters often give it rank 1."""
    return graph.reshape(x, ()) if rank_of(x) else x


def along(vector: Expr, rank: int, axis: int) -> Expr:
    """A vector with the axes that make it broadcast along `axis` of a tensor of this rank."""
    trailing = rank - 1 - normalize_axis(axis, rank)
    return graph.expand_dims(vector, 1, trailing) if trailing else vector


def sizes_of(x: Expr) -> list[Any]:
    """The shape, with a graph value for each size that its type does not tell."""
    whole = graph.shape_of(x, "int64")
    return [graph.take(whole, n) if size is ANY else size for n, size in enumerate(shape_of(x))]


def fixed_size(x: Expr, axis: int, role: str) -> int:
    if not isinstance(size := shape_of(x)[axis_of(x, axis)], int):
        why = "depends on data" if size is ANY else "is not fixed; fix it with shapes="
        raise UnsupportedError(f"{role} that {why}")
    return size


def boxed(entries: Iterable[Any], shape: Sequence[int] = (-1,)) -> np.ndarray:
    """Entries as an array of objects, which NumPy moves around without looking at them."""
    return np.fromiter(entries, object).reshape(shape)


def known(x: Any) -> np.ndarray | None:
    """The entries of a small integer or bool tensor, if they are known at import."""
    if is_op_call(x, "from_scalars"):
        entries = map(_entry, x.args[0].children) if x.args else x.attrs["entries"]
        return boxed(entries, x.attrs["shape"])
    if isinstance(x, Constant) and x.data.size <= MOST_ENTRIES and dtype_of(x) in SHAPE_DTYPES:
        return x.data.astype(object)
    return None


def _entry(field: Any) -> Any:
    if isinstance(field, Literal):
        return field.number
    return field.attrs["fill_value"] if is_op_call(field, "full") and not field.args else field


def from_entries(entries: np.ndarray, dtype: str = "int64") -> Expr:
    """The tensor that `known` gives these entries for."""
    if any(isinstance(entry, Value | Expr) for entry in entries.flat):
        return graph.from_scalars(list(entries.flat), entries.shape, dtype)
    return adopted(entries.astype(dtype))


def listed(x: Any) -> list[Any] | None:
    """The entries of a tensor that configures an operator, if they can be had at import."""
    if x is None or isinstance(x, list):
        return x
    if (entries := known(x)) is not None:
        return list(entries.flat)
    if any(isinstance(size, int) and size == 0 for size in shape_of(x)):
        return []
    if not isinstance(x, Constant) and _needs_no_input(x):
        x = graph.passes.fold_constants(graph.Function([], x)).body
    return x.data.ravel().tolist() if isinstance(x, Constant) else None


def _needs_no_input(x: Expr) -> bool:
    return all(
        isinstance(node, Constant | graph.Tuple | graph.TupleGetItem)
        or (is_op_call(node) and not size_variables(*node.attrs.values()))
        for node in graph.post_order(x)
    )


def numbers(x: Any) -> list[Any] | None:
    """`listed`, if all entries are plain numbers."""
    entries = listed(x)
    return None if entries is None or any(isinstance(e, Value | Expr) for e in entries) else entries


def dynamic(x: Any) -> Any:
    """A vector of sizes as an operator best takes it: its entries if they are known."""
    entries = listed(x)
    if entries is None and x is not None:
        fixed_size(x, 0, "a list of sizes or axes with a length")
    return x if entries is None else entries


def single(x: Expr) -> Any:
    """A tensor of one element as an operator best takes it: the element if it is known."""
    entries = listed(x)
    if entries is not None and len(entries) != 1:
        raise ShapeError(f"expected a single number, but got a tensor of shape {shape_of(x)}")
    return scalar(x) if entries is None else entries[0]


def product(sizes: Sequence[Any]) -> Any:
    """The product of entries."""
    total = math.prod(size for size in sizes if not isinstance(size, Expr))
    for size in sizes:
        total = size * total if isinstance(size, Expr) else total
    return total
