"""Values at run time. A tensor is a NumPy array and a tuple is a tuple; here are the others."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tedsl.graph.ir.data_types import TypeData

_BITS = 5
_WIDTH = 1 << _BITS
_MASK = _WIDTH - 1


class Data:
    """A value of an algebraic data type, as an executable takes and returns it.

    `constructor` is a name, and may be given as a `Constructor`. A `List` is a Python list instead.

    >>> from tedsl import graph
    >>> graph.Data("Some", 3)
    Some(3)
    """

    __slots__ = __match_args__ = ("constructor", "fields")

    def __init__(self, constructor: Any, *fields: Any) -> None:
        self.constructor = (
            constructor if type(constructor) is str else getattr(constructor, "name", None)
        )
        self.fields = fields

    def __repr__(self) -> str:
        return f"{self.constructor}({', '.join(map(repr, self.fields))})"


def is_list(data: TypeData | None) -> bool:
    """Whether a data type is the prelude's `List`, whose values are `PersistentList`s."""
    if data is None or data.header.name != "List" or len(data.type_vars) != 1:
        return False
    fields = [(c.name, c.inputs) for c in data.constructors]
    return fields == [("Cons", (*data.type_vars, data.header(*data.type_vars))), ("Nil", ())]


class PersistentList:
    """An immutable list in which the head, the tail and any element are all quick to reach.

    It is the first `length` leaves of a tree with 32 children to a node, read backwards. So a tail
    shares the tree, and a change copies one short path of it. `shift` is 5 times its height.
    """

    __slots__ = ("length", "root", "shift")

    def __init__(self, length: int, shift: int, root: list[Any]) -> None:
        self.length, self.shift, self.root = length, shift, root

    @classmethod
    def of(cls, items: Sequence[Any]) -> PersistentList:
        level, shift = list(items[::-1]), 0
        while len(level) > _WIDTH:
            level = [level[start : start + _WIDTH] for start in range(0, len(level), _WIDTH)]
            shift += _BITS
        return cls(len(items), shift, level)

    def __iter__(self) -> Iterator[Any]:
        level = self.root
        for shift in range(self.shift, 0, -_BITS):
            level = [child for node in level[: (self.length >> shift) + 1] for child in node]
        return reversed(level[: self.length])

    def get(self, index: int) -> Any:
        position, node, shift = self.length - 1 - index, self.root, self.shift
        while shift:
            node = node[position >> shift & _MASK]
            shift -= _BITS
        return node[position & _MASK]

    def tail(self) -> PersistentList:
        return PersistentList(self.length - 1, self.shift, self.root)

    def replaced(self, index: int, value: Any) -> PersistentList:
        root = _with_leaf(self.root, self.shift, self.length - 1 - index, value)
        return PersistentList(self.length, self.shift, root)


EMPTY = PersistentList(0, 0, [])


def cons(head: Any, tail: PersistentList) -> PersistentList:
    length, shift, root = tail.length, tail.shift, tail.root
    if length == _WIDTH << shift:
        shift, root = shift + _BITS, [root]
    return PersistentList(length + 1, shift, _with_leaf(root, shift, length, head))


def _with_leaf(node: list[Any], shift: int, position: int, value: Any) -> list[Any]:
    index, node = position >> shift & _MASK, node.copy()
    if index == len(node):
        node.append([])
    node[index] = _with_leaf(node[index], shift - _BITS, position, value) if shift else value
    return node
