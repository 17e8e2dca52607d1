"""Values on their way into and out of the executor, and checks that inference left for later."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from tedsl.errors import DTypeError
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Call, Constant, Tuple
from tedsl.graph.ir.types import TensorType, TupleType, Type, TypeCall
from tedsl.graph.typing.sizes import Given, Sizes, bind_sizes
from tedsl.graph.typing.unify import substituted
from tedsl.graph.vm.values import Data, PersistentList, is_list
from tedsl.ir import Recursive, unwind
from tedsl.runtime.arguments import as_array
from tedsl.runtime.signature import Param


class ValueChecker:
    """Checks values against types, and puts them in the executor's form.

    A size variable must have one value throughout; `sizes` has those that are known already.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        self.sizes = sizes or {}
        self.borrowed: set[int] = set()
        """The addresses of the arrays met."""
        self._shapes: dict[Hashable, Given] = {}
        self._done: dict[tuple[int, Type], Data] = {}

    def values(
        self, values: Sequence[object], types: Sequence[Type], names: Sequence[str]
    ) -> list[Any]:
        taken = [
            self._tensor(value, type, name)
            if isinstance(type, TensorType)
            else unwind(self._value(value, type, name))
            for value, type, name in zip(values, types, names, strict=True)
        ]
        if self._shapes:
            bind_sizes(self._shapes.values(), self.sizes)
        return taken

    def _tensor(self, value: object, wanted: TensorType, where: str) -> np.ndarray:
        if type(value) is not np.ndarray or value.dtype != wanted.dtype:
            param = Param(where, wanted.dtype, "input", shape=(0,) * wanted.ndim)
            value = as_array(param, value.data if isinstance(value, Constant) else value, where)
            value = value.astype(wanted.dtype, copy=False)
        sizes, shape = wanted.head()[0], value.shape
        if sizes != shape:
            self._shapes.setdefault((sizes, shape), Given(where, wanted, shape))
        self.borrowed.add(id(value))
        # Copied once here, and not by each step of a loop.
        return value if value.flags.c_contiguous and value.flags.aligned else value.copy()

    def _value(self, value: object, wanted: Type, where: str) -> Recursive[Any]:
        if isinstance(wanted, TensorType):
            return self._tensor(value, wanted, where)
        if isinstance(wanted, TupleType):
            value = value.fields if isinstance(value, Tuple) else value
            if not isinstance(value, tuple | list) or len(value) != len(wanted.fields):
                raise _mismatch(value, wanted, where)
            return tuple((yield self._each(value, wanted.fields, where)))
        if not isinstance(wanted, TypeCall) or wanted.func.data is None:
            return value
        data = wanted.func.data
        if is_list(data):
            items = _items(value)
            if items is None:
                raise _mismatch(value, wanted, where)
            return PersistentList.of((yield self._each(items, wanted.args * len(items), where)))
        key, given = (id(value), wanted), _as_data(value)
        if key not in self._done:
            named = [c for c in data.constructors if c.name == getattr(given, "constructor", None)]
            if not named or len(named[0].inputs) != len(given.fields):
                raise _mismatch(given, wanted, where)
            arguments = dict(zip(data.type_vars, wanted.args, strict=True))
            types = [substituted(field, arguments) for field in named[0].inputs]
            self._done[key] = Data(named[0], *(yield self._each(given.fields, types, where)))
        return self._done[key]

    def _each(
        self, values: Sequence[object], types: Sequence[Type], where: str
    ) -> Recursive[list[Any]]:
        taken = []
        for n, (value, wanted) in enumerate(zip(values, types, strict=True)):
            taken.append(
                (yield self._value(value, wanted, f"{where}[{n}]" if len(where) < 99 else where))
            )
        return taken


def _as_data(value: Any) -> Any:
    """A constructor called on constants, as in `p.Some(graph.const(1))`, counts as its value."""
    is_made = isinstance(value, Call) and isinstance(value.op, Constructor)
    return Data(value.op, *value.args) if is_made else value


def _items(value: object) -> list[Any] | None:
    items: list[Any] = []
    while isinstance(value := _as_data(value), Data):
        if (value.constructor, len(value.fields)) != ("Cons", 2):
            return items if (value.constructor, value.fields) == ("Nil", ()) else None
        items.append(value.fields[0])
        value = value.fields[1]
    return [*items, *value] if isinstance(value, list | tuple | PersistentList) else None


def _mismatch(value: object, wanted: Type, where: str) -> DTypeError:
    form = f"a tuple of {len(wanted.parts)}"
    if isinstance(wanted, TypeCall) and (data := wanted.func.data):
        choices = " or ".join(f"{c.name} with {len(c.inputs)}" for c in data.constructors)
        form = "a Python list" if is_list(data) else f"a graph.Data of {choices} fields"
    given = f"{value.constructor} with {len(value.fields)}" if isinstance(value, Data) else ""
    return DTypeError(
        f"{where} is a {wanted}, so it must be {form}, but got {given or type(value).__name__}"
    )


def handed_out(result: object, borrowed: set[int]) -> Any:
    """A result as users get it: with Python lists, and arrays that nothing else refers to."""
    done: dict[int, Any] = {}

    def owned(array: np.ndarray) -> np.ndarray:
        is_fresh = array.flags.owndata and array.flags.writeable and id(array) not in borrowed
        borrowed.add(id(array))
        return array if is_fresh else array.copy()

    def convert(value: object) -> Recursive[Any]:
        if not isinstance(value, Data | PersistentList | tuple):
            return value
        if id(value) in done:
            return done[id(value)]
        parts = []
        for part in value.fields if isinstance(value, Data) else value:
            parts.append(owned(part) if isinstance(part, np.ndarray) else (yield convert(part)))
        if isinstance(value, Data):
            # A tree may share its branches, and written out in full be far larger.
            return done.setdefault(id(value), Data(value.constructor, *parts))
        return tuple(parts) if isinstance(value, tuple) else parts

    return owned(result) if isinstance(result, np.ndarray) else unwind(convert(result))
