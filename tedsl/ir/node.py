"""The base of all IR nodes: immutable and interned, so `is` and `==` are structural and O(1)."""

from __future__ import annotations

import inspect
import os
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, dataclass_transform
from weakref import WeakValueDictionary

if TYPE_CHECKING:
    from tedsl.ir.expr import Var

_table: WeakValueDictionary[tuple[Any, ...], Node] = WeakValueDictionary()
_lock = threading.RLock()
_NO_VARIABLES: frozenset[Any] = frozenset()

# A child must not inherit a lock that another thread holds, as it has no such thread.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


def _key(field: Any) -> Any:
    # Children are keyed by address: a strong key would keep cycles, such as a recurrence, alive.
    kind = type(field)
    if kind is str or kind is int:
        return field
    if kind is tuple:
        return tuple(map(_key, field))
    if kind is float:
        return struct.pack("d", field)
    return id(field)


@dataclass_transform(eq_default=False)
class _Interning(type):
    def __call__(cls: Any, *fields: Any, **named: Any) -> Any:
        if named or len(fields) != len(cls.__match_args__):
            rest = cls.__match_args__[len(fields) :]
            fields += tuple(named[n] if n in named else getattr(cls, n) for n in rest)
        key = (cls, *[id(f) if type(type(f)) is _Interning else _key(f) for f in fields])
        node = _table.get(key)
        if node is None:
            node = object.__new__(cls)
            node.__dict__.update(zip(cls.__match_args__, fields, strict=True))
            node._summarize(fields)
            with _lock:
                node = _table.setdefault(key, node)
        return node


class _Summary:
    """What every node knows about its subtree, worked out once when the node is made."""

    __match_args__: ClassVar[tuple[str, ...]] = ()

    children: tuple[Node, ...]
    variables: frozenset[Var]
    """The free variables."""
    reads: bool
    """Whether evaluating it touches memory or may fail, so that it cannot be moved freely."""


class Node(_Summary, metaclass=_Interning):
    """Subclasses declare their fields as a dataclass does, and work with `match`."""

    def __init_subclass__(cls) -> None:
        type.__setattr__(cls, "__match_args__", tuple(inspect.get_annotations(cls)))

    def _summarize(self, fields: tuple[Any, ...]) -> None:
        children: list[Node] = []
        for field in fields:
            if isinstance(field, Node):
                children.append(field)
            elif type(field) is tuple:
                children += [item for item in field if isinstance(item, Node)]
        variables, reads = _NO_VARIABLES, False
        for child in children:
            reads = reads or child.reads
            if not child.variables <= variables:
                variables = variables | child.variables if variables else child.variables
        summary = self.__dict__
        summary["children"], summary["variables"], summary["reads"] = (
            tuple(children),
            variables,
            reads,
        )
        summary.update(self._derived())

    def _derived(self) -> dict[str, Any]:
        """Attributes that follow from the fields, and corrections to the summary."""
        return {}

    def _fields(self) -> dict[str, Any]:
        names: tuple[str, ...] = self.__match_args__
        return {name: self.__dict__[name] for name in names}

    def map_children(self, change: Callable[[Any], Node]) -> Self:
        """This node with `change` applied to each child."""
        fields: list[Any] = []
        name: str
        for name in self.__match_args__:
            field = self.__dict__[name]
            if isinstance(field, Node):
                field = change(field)
            elif type(field) is tuple:
                field = tuple([change(x) if isinstance(x, Node) else x for x in field])
            fields.append(field)
        return type(self)(*fields)

    def replace(self, **changes: Any) -> Self:
        """This node with some fields changed."""
        return type(self)(*{**self._fields(), **changes}.values())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} nodes are immutable")

    def __deepcopy__(self, memo: Any) -> Self:
        return self
