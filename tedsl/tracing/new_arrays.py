"""A function in which `np.zeros` and its like make tensors, which can be assigned to.

NumPy hands a call to us only if a tensor is among its arguments, and `np.zeros(n)` has none. So the
function is copied, with the helpers of its module, and the copies see another `np`, and likewise
`math`, `max` and `min`. The original, and those modules themselves, are left alone.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from types import CellType, CodeType, FunctionType, MethodType, ModuleType

import numpy as np

from tedsl import te
from tedsl.lang import Tensor, Value
from tedsl.tracing.syntax import creation
from tedsl.tracing.syntax.operands import array, is_traced
from topi.signature import Number

Function = Callable[..., object]


def _if_traced(ours: Function, theirs: Function) -> Function:
    """Ours where the other would fail; a table of constants is still of use to Python."""
    return lambda *args, **named: (ours if is_traced(args) else theirs)(*args, **named)


def _on_a_list(function: Function) -> Function:
    """NumPy looks for tensors among a function's arguments, and not inside a list."""
    return _if_traced(
        lambda items, *rest, **named: function(array(items), *rest, **named), function
    )


def _extremum(ufunc: np.ufunc, builtin: Function) -> Function:
    def either(first: object, *more: object, **named: object) -> object:
        given = [first, *more] if more else list(first)  # type: ignore[call-overload]
        scalars = all(
            isinstance(x, Value | Number | Tensor) and not getattr(x, "ndim", 0) for x in given
        )
        return (
            reduce(ufunc, given)
            if scalars and is_traced(given) and not named
            else builtin(given, **named)
        )

    return either


class _Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, join: Function, theirs: object) -> None:
        self.join, self.theirs = join, theirs

    def __getitem__(self, key: object) -> object:
        parts = key if isinstance(key, tuple) else (key,)
        if not is_traced(parts) or any(isinstance(part, str) for part in parts):
            return self.theirs[key]  # type: ignore[index]
        # Python's numbers are weak here, as they are in arithmetic.
        given = [np.r_[x] if isinstance(x, slice | list) else x for x in parts]
        dtype = creation.result_type(*given)
        return self.join([creation.asarray(part, dtype) for part in given])


_ALWAYS = ("empty", "eye", "full", "identity", "ones", "zeros")
_LIKE = ("empty_like", "full_like", "ones_like", "zeros_like")
_IF_TRACED = ("arange", "array", "asanyarray", "asarray", "ascontiguousarray", "linspace")
_OF_LISTS = "all any argmax argmin cumsum max mean median min prod sort std sum var".split()  # noqa: SIM905
_NUMPY: dict[str, object] = {
    **{name: getattr(creation, name) for name in (*_ALWAYS, *_LIKE)},
    **{name: _if_traced(getattr(creation, name), getattr(np, name)) for name in _IF_TRACED},
    **{name: _on_a_list(getattr(np, name)) for name in _OF_LISTS},
    "c_": _Joiner(np.column_stack, np.c_),
    "r_": _Joiner(np.hstack, np.r_),
}
_SAME_IN_MATH = (
    "acos asin atan atan2 cos cosh erf exp hypot log log10 log1p log2 sin sinh sqrt tan tanh"
)
_MATH: dict[str, object] = {
    name: _if_traced(getattr(te, name), getattr(math, name)) for name in _SAME_IN_MATH.split()
}
_BUILT_IN = {"max": _extremum(np.maximum, max), "min": _extremum(np.minimum, min)}
_MODULES = {np: _NUMPY, math: _MATH}


class _Module(ModuleType):
    """A module with some of its names replaced."""

    def __init__(self, real: ModuleType) -> None:
        super().__init__(real.__name__)
        vars(self).update(_MODULES[real], __getattr__=partial(getattr, real))


def with_new_tensors(function: Function) -> Function | None:
    """The copy of a function; None if it has no call that would differ."""
    plain = function.__func__ if isinstance(function, MethodType) else function
    if not isinstance(plain, FunctionType):
        return None
    copier = _Copier(plain.__globals__)
    copy = copier.copied(plain)
    if copier.names.isdisjoint([*_NUMPY, *_MATH, *_BUILT_IN]):
        return None
    return MethodType(copy, function.__self__) if isinstance(function, MethodType) else copy  # type: ignore[arg-type, return-value]


class _Copier:
    def __init__(self, namespace: dict[str, object]) -> None:
        self.namespace, self.new_namespace = namespace, _BUILT_IN | namespace
        self.names: set[str] = set()
        """The globals and attributes that the copied functions mention."""
        self.copies: dict[int, object] = {
            id(getattr(module, name)): ours
            for module, names in _MODULES.items()
            for name, ours in names.items()
        }
        self.copies.update({id(module): _Module(module) for module in _MODULES})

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
