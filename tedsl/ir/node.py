"""The base of all IR nodes: immutable and interned, so `is` and `==` are structural and O(1)."""

from __future__ import annotations

import inspect
import os
import struct
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypeVar, cast, dataclass_transform
from weakref import ref

from tedsl.ir.lifetimes import held

if TYPE_CHECKING:
    from tedsl.ir.expr import Var

N = TypeVar("N", bound="Node")

# Children are keyed by address: a strong key would keep cycles, such as a recurrence, alive. The
# entry of a dead node is overwritten, or swept out once the table has doubled.
_table: dict[tuple[object, ...], ref[Any]] = {}
_room = _LEAST_ROOM = 8192
_lock = threading.RLock()
_NO_VARIABLES: frozenset[Var] = frozenset()

# A child must not inherit a lock that another thread holds, as it has no such thread.
os.register_at_fork(after_in_child=lambda: globals().update(_lock=threading.RLock()))


def _key(field: Any) -> object:
    kind = type(field)
    if kind is str or kind is int:
        return field
    if kind is tuple:
        return tuple([id(item) if isinstance(item, Node) else _key(item) for item in field])
    if kind is float:
        return struct.pack("d", field)
    if isinstance(field, str):
        return str(field)
    return id(field)


def _entered(key: tuple[object, ...], node: N) -> N:
    """Put a new node into the table, unless another thread has just made the same one."""
    global _room
    with _lock:
        if (known := _table.get(key)) and (first := known()):
            return cast(N, first)
        _table[key] = ref(node)
        if len(_table) > _room:
            for dead in [each for each, known in list(_table.items()) if known() is None]:
                del _table[dead]
            _room = 2 * len(_table) + _LEAST_ROOM
    for queue in held:
        queue.append(node)
    return node


class _Summary:
    """What every node knows about its subtree, worked out once when the node is made."""

    __match_args__: ClassVar[tuple[str, ...]] = ()

    children: tuple[Node, ...]
    variables: frozenset[Var]
    """The free variables."""
    reads: bool
    """Whether evaluating it touches memory or may fail, so that it cannot be moved freely."""


# A metaclass would slow every `isinstance` and `match` that fails.
@dataclass_transform(eq_default=False)
class Node(_Summary):
    """Subclasses declare their fields as a dataclass does, and work with `match`."""

    def __init_subclass__(cls) -> None:
        type.__setattr__(cls, "__match_args__", tuple(inspect.get_annotations(cls)))

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        names: tuple[str, ...] = cls.__match_args__
        if named or len(fields) != len(names):
            if not (fields or named or hasattr(cls, names[0])):
                return object.__new__(cls)  # A pickle fills it in.
            fields += tuple(
                named[n] if n in named else getattr(cls, n) for n in names[len(fields) :]
            )
        parts: list[object] = [cls]
        for field in fields:
            if isinstance(field, Node):
                parts.append(id(field))
            else:
                parts.append(field if type(field) is str or type(field) is int else _key(field))
        key = tuple(parts)
        if (known := _table.get(key)) and (node := known()):
            return node
        node = object.__new__(cls)
        node._summarize(fields)
        return _entered(key, node)

    def _summarize(self, fields: tuple[Any, ...]) -> None:
        """Store the fields, and what follows from them."""
        children: list[Node] = []
        names: tuple[str, ...] = self.__match_args__
        summary = self.__dict__
        for name, field in zip(names, fields, strict=True):
            if isinstance(field, Node):
                children.append(field)
            elif type(field) is tuple:
                children += [item for item in field if isinstance(item, Node)]
            elif isinstance(field, str):
                field = str(field)  # No subclasses.
            summary[name] = field
        variables, reads = _NO_VARIABLES, False
        for child in children:
            reads = reads or child.reads
            if not child.variables <= variables:
                variables = variables | child.variables if variables else child.variables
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
        is_same = True
        for name in self.__match_args__:
            old = new = self.__dict__[name]
            if isinstance(old, Node):
                new = change(old)
                is_same = is_same and new is old
            elif type(old) is tuple:
                new = tuple([change(x) if isinstance(x, Node) else x for x in old])
                is_same = is_same and new == old
            fields.append(new)
        return self if is_same else type(self)(*fields)

    def replace(self, **changes: Any) -> Self:
        """This node with some fields changed."""
        return type(self)(*{**self._fields(), **changes}.values())

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError(f"{type(self).__name__} nodes are immutable")

    def __deepcopy__(self, memo: Any) -> Self:
        return self
