"""A function in which `np.zeros` and its like make tensors, which can be assigned to.

NumPy hands a call to us only if a tensor is among its arguments, and `np.zeros(n)` has none. So the
function is copied, with the helpers of its module, and the copies see another `np`. The original,
and NumPy itself, are left alone.
"""

from collections.abc import Callable
from contextlib import suppress
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from tedsl.tracing.syntax import creation
from tedsl.tracing.syntax.operands import is_traced

Function = Callable[..., object]


def _if_traced(name: str) -> Function:
    """Ours where NumPy's would fail; a table of constants is still of use to Python."""

    def make(*args: object, **named: object) -> object:
        return getattr(creation if is_traced(args) else np, name)(*args, **named)

    return make


_ALWAYS = ("empty", "eye", "full", "identity", "ones", "zeros")
_LIKE = ("empty_like", "full_like", "ones_like", "zeros_like")
_IF_TRACED = ("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "linspace")
_MAKERS: dict[str, Function] = {
    **{name: getattr(creation, name) for name in (*_ALWAYS, *_LIKE)},
    **{name: _if_traced(name) for name in _IF_TRACED},
}


class _NumPy(ModuleType):
    def __getattr__(self, name: str) -> object:
        return _MAKERS.get(name) or getattr(np, name)


def with_new_tensors(function: Function) -> Function | None:
    """The copy of a function; None if it has no call that would differ."""
    plain = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(plain, FunctionType):
        return None
    copier = _Copier(plain.__globals__)
    copy = copier.copied(plain)
    if copier.names.isdisjoint(_MAKERS):
        return None
    return MethodType(copy, function.__self__) if isinstance(function, MethodType) else copy  # type: ignore[arg-type, return-value]


class _Copier:
    def __init__(self, namespace: dict[str, object]) -> None:
        self.namespace, self.new_namespace = namespace, dict(namespace)
        self.names: set[str] = set()
        """The globals and attributes that the copied functions mention."""
        self.copies: dict[int, object] = {
            id(np): _NumPy("numpy"),
            **{id(getattr(np, name)): maker for name, maker in _MAKERS.items()},
        }

    def copied(self, value: object) -> object:
        if id(value) in self.copies:
            return self.copies[id(value)]
        if not isinstance(value, FunctionType) or value.__globals__ is not self.namespace:
            return value
        old = value.__closure__ or ()
        cells = tuple(CellType() for _ in old)
        copy = FunctionType(value.__code__, self.new_namespace, value.__name__, None, cells)
        copy.__defaults__, copy.__kwdefaults__ = value.__defaults__, value.__kwdefaults__
        self.copies[id(value)] = copy
        for cell, source in zip(cells, old, strict=True):
            with suppress(ValueError):  # The cell of a name that is not bound yet is empty.
                cell.cell_contents = self.copied(source.cell_contents)
        self.names.update(names := _names(value.__code__))
        for name in names & self.namespace.keys():
            self.new_namespace[name] = self.copied(self.namespace[name])
        return copy


def _names(code: CodeType) -> set[str]:
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*inner)
