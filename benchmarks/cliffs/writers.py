"""Two ways to write down one program: as tensors in some spelling, and in NumPy as the oracle."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from tedsl import te
from topi.shapes import ravel, unravel

Formula = Callable[..., Any]
"""From indices to a value: tedsl's scalars, or NumPy's arrays."""
_GROUP = 8  # A nested sum over one axis adds so many terms in its inner sum.


class Channels(int):
    """The size of a short axis, such as that of colours. It is the last in a program's shapes."""


@dataclass(frozen=True)
class Spelling:
    """How a program is written. Each field's `options` are its values other than the default."""

    operands: str = field(default="plain", metadata={"options": ("transposed", "flat")})
    result: str = field(default="plain", metadata={"options": ("flat",)})
    triangle: str = field(default="range", metadata={"options": ("where", "select")})
    sums: str = field(default="listed", metadata={"options": ("nested", "flat")})
    sizes: str = field(default="static", metadata={"options": ("symbolic",)})
    channels: str = field(default="planar", metadata={"options": ("interleaved",)})
    stages: str = field(default="several", metadata={"options": ("merged",)})

    def __str__(self) -> str:
        changed = (each.name for each in fields(self) if getattr(self, each.name) != each.default)
        return ", ".join(f"{getattr(self, name)} {name}" for name in changed) or "plain"


@dataclass(frozen=True)
class Array:
    """A program's view of a tensor. One that is not `stored` is its formula wherever it is read."""

    shape: tuple[Any, ...]
    at: Formula
    stored: bool = False
    is_cheap: bool = False
    """Whether reading it takes no loop."""


class Writer(ABC):
    """`maths` has `exp`, `sqrt`, `maximum` and the like."""

    maths: Any
    merges = False

    @abstractmethod
    def size(self, value: int) -> Any: ...

    @abstractmethod
    def input(self, shape: Sequence[Any], values: np.ndarray) -> Array:
        """Its elements are read as float32."""

    @abstractmethod
    def stored(self, array: Array) -> Array: ...

    @abstractmethod
    def reduce(self, kind: str, sizes: Sequence[Any], term: Formula, last: Any = None) -> Any:
        """The "sum" or "max" of `term` over some axes. The first one ends with `last`, if given."""

    def operand(self, array: Array, is_reused: bool) -> Array:
        """An array as the next stage reads it: each element once, or if `is_reused`, often."""
        is_merged = self.merges and (array.is_cheap or not is_reused)
        return array if array.stored or is_merged else self.stored(array)


class Oracle(Writer):
    """An index is an array that spans its own axis, and a reduction is a loop in Python."""

    maths = np

    def size(self, value: int) -> int:
        return value

    def input(self, shape: Sequence[int], values: np.ndarray) -> Array:
        wide = values.astype("float64")
        return Array(tuple(shape), lambda *index: wide[index], True, True)

    def stored(self, array: Array) -> Array:
        return self.input(array.shape, self.values(array))

    def values(self, array: Array) -> np.ndarray:
        return np.broadcast_to(array.at(*np.indices(array.shape, sparse=True)), array.shape)

    def reduce(self, kind: str, sizes: Sequence[int], term: Formula, last: Any = None) -> Any:
        combine, nothing = (np.add, 0.0) if kind == "sum" else (np.maximum, -np.inf)
        terms = (
            term(*k) if last is None else np.where(k[0] <= last, term(*k), nothing)
            for k in product(*map(range, sizes))
        )
        return reduce(combine, terms)


class TensorWriter(Writer):
    """It gathers a kernel's `parameters`, and the `arguments` for them."""

    maths = te

    def __init__(self, spelling: Spelling) -> None:
        self.spelling, self.merges = spelling, spelling.stages == "merged"
        self.parameters: list[te.Tensor | te.Value] = []
        self.arguments: list[np.ndarray | int] = []

    def size(self, value: int) -> Any:
        if self.spelling.sizes == "static":
            return value
        self.parameters.append(size := te.var(f"n{len(self.parameters)}"))
        self.arguments.append(value)
        return size

    def _order(self, shape: Sequence[Any], transposed: bool = False) -> list[int]:
        """The axes in the order of storage."""
        long = [n for n, size in enumerate(shape) if not isinstance(size, Channels)]
        short = [n for n in range(len(shape)) if n not in long]
        long = long[::-1] if transposed else long
        return short + long if self.spelling.channels == "planar" else long + short

    def input(self, shape: Sequence[Any], values: np.ndarray) -> Array:
        order = self._order(shape, self.spelling.operands == "transposed")
        sizes, is_flat = [_plain(shape[n]) for n in order], self.spelling.operands == "flat"
        name = f"x{len(self.parameters)}"
        tensor = te.placeholder([math.prod(sizes)] if is_flat else sizes, values.dtype, name)
        laid_out = np.ascontiguousarray(values.transpose(order))
        self.parameters.append(tensor)
        self.arguments.append(laid_out.ravel() if is_flat else laid_out)

        def at(*index: Any) -> te.Value:
            place = tuple(index[n] for n in order)
            return tensor[ravel(place, sizes) if is_flat else place].astype("float32")

        return Array(tuple(shape), at, True, True)

    def _tensor(self, array: Array, is_flat: bool = False) -> te.Tensor:
        order = self._order(array.shape)
        sizes = [_plain(array.shape[n]) for n in order]

        def element(*place: te.Value) -> te.Value:
            place = unravel(place[0], sizes) if is_flat else place
            return array.at(*(place[order.index(n)] for n in range(len(order))))

        return te.compute([math.prod(sizes)] if is_flat else sizes, element, "stage")

    def stored(self, array: Array) -> Array:
        tensor, order = self._tensor(array), self._order(array.shape)
        return Array(array.shape, lambda *index: tensor[tuple(index[n] for n in order)], True, True)

    def result(self, array: Array) -> te.Tensor:
        return self._tensor(array, self.spelling.result == "flat")

    def laid_out(self, values: np.ndarray, shape: Sequence[Any]) -> np.ndarray:
        """The oracle's values as the result holds them."""
        ordered = values.transpose(self._order(shape))
        return ordered.ravel() if self.spelling.result == "flat" else ordered

    def reduce(self, kind: str, sizes: Sequence[Any], term: Formula, last: Any = None) -> Any:
        reducer, sizes = getattr(te, kind), list(map(_plain, sizes))
        if last is not None:
            how = self.spelling.triangle
            k = te.reduce_axis((0, last + 1 if how == "range" else sizes[0]), name="k")
            if how == "select":
                nothing = 0 if kind == "sum" else -np.inf
                return reducer(te.if_then_else(k <= last, term(k), nothing), axis=k)
            return reducer(term(k), axis=k, where=k <= last if how == "where" else None)
        if self.spelling.sums == "flat":
            k = te.reduce_axis((0, math.prod(sizes)), name="k")
            return reducer(term(*unravel(k, sizes)), axis=k)
        if self.spelling.sums == "nested" and len(sizes) == 1 and _has_groups(sizes[0]):
            sizes, whole = [sizes[0] // _GROUP, _GROUP], term
            term = lambda group, k: whole(group * _GROUP + k)  # noqa: E731
        ks = [te.reduce_axis((0, size), name=f"k{n}") for n, size in enumerate(sizes)]
        if self.spelling.sums == "listed":
            return reducer(term(*ks), axis=ks)
        return reduce(lambda inner, k: reducer(inner, axis=k), reversed(ks), term(*ks))


def _plain(size: Any) -> Any:
    return int(size) if isinstance(size, Channels) else size


def _has_groups(size: Any) -> bool:
    return isinstance(size, int) and size > _GROUP and size % _GROUP == 0
