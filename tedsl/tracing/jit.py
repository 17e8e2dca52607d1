"""Call functions of tensors on arrays, compiling once for each signature."""

import sys
import threading
from collections.abc import Callable
from functools import lru_cache, partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple, overload

from numpy import ndarray, ufunc

import schedules
from schedules import records
from tedsl.driver import build
from tedsl.errors import ArgumentError, DTypeError
from tedsl.lang import Tensor
from tedsl.runtime import Kernel
from tedsl.tracing.trace import Trace, describe, leaves, trace
from topi.signature import is_operator

MOST_KERNELS = 256  # Of one function. Past that, the oldest is forgotten.


class _Compiled(NamedTuple):
    kernel: Any
    trace: Trace
    direct: bool
    """Whether the kernel returns its outputs in the very form that the function did."""


class Jit:
    """A function of tensors that takes and returns arrays. `tedsl.jit` makes one."""

    def __init__(
        self,
        function: Callable[..., Any],
        schedule: Callable[..., Any] | None = None,
        dynamic: bool = False,
        log: Any = None,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.schedule, self.dynamic, self.log = function, schedule, dynamic, log
        self._cache: dict[tuple[Any, ...], _Compiled] = {}
        self._compiling = threading.RLock()

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        # This is every call's overhead, so plain arrays are described in line.
        key: list[Any] = []
        arrays: list[Any] = []
        dynamic = self.dynamic
        for value in args:
            if type(value) is ndarray:
                key += value.ndim if dynamic else value.shape, value.dtype
                arrays.append(value)
            else:
                describe(value, dynamic, key, arrays)
        if kwargs:
            for name, value in kwargs.items():
                key.append(name)
                describe(value, dynamic, key, arrays)

        compiled = self._cache.get(tuple(key))
        if compiled is None:
            if any(isinstance(leaf, Tensor) for leaf in leaves((args, kwargs)).values()):
                if out is not None:
                    raise ArgumentError("out= is for a call on arrays, but this one has a tensor")
                return self.function(*args, **kwargs)  # Part of a larger computation.
            compiled = self._compiled(tuple(key), args, kwargs)
        kernel, traced, direct = compiled
        if out is None:
            return kernel(*arrays) if direct else traced.arrange(kernel(*arrays))
        if type(out) is ndarray and len(traced.outputs) == 1:
            kernel(*arrays, out)
        else:
            kernel(*arrays, *traced.targets(out))
        return out

    def trace(self, /, *args: Any, **kwargs: Any) -> Trace:
        """The computation that these arguments define."""
        return trace(self.function, args, kwargs, self.dynamic)

    def schedule_for(self, traced: Trace, target: Any = "llvm") -> Any:
        """The schedule with which a traced computation is compiled."""
        if logged := records.tuned(traced.outputs, self.log, target):
            return logged
        if self.schedule is None:
            return schedules.auto(traced.outputs, target)
        return self.schedule(traced.to_schedule)

    def kernel(self, /, *args: Any, **kwargs: Any) -> Any:
        """The kernel that a call with these arguments runs. It takes the arrays alone."""
        key: list[Any] = []
        for value in args:
            describe(value, self.dynamic, key, [])
        for name, value in kwargs.items():
            key.append(name)
            describe(value, self.dynamic, key, [])
        return self._compiled(tuple(key), args, kwargs).kernel

    def forget(self) -> None:
        """Drop the compiled kernels, so that later calls read the log again."""
        with self._compiling:
            self._cache.clear()

    def _compiled(self, key: tuple[Any, ...], args: Any, kwargs: Any) -> _Compiled:
        with self._compiling:
            if key not in self._cache:
                traced = self.trace(*args, **kwargs)
                kernel = build(self.schedule_for(traced), traced.arguments, name=traced.name)
                form, count = traced.structure, len(traced.outputs)
                flat = type(form) is tuple and count > 1 and form == tuple(range(count))
                if len(self._cache) >= MOST_KERNELS:
                    del self._cache[next(iter(self._cache))]
                self._cache[key] = _Compiled(kernel, traced, flat or form == 0)
            return self._cache[key]

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> Any:
        # As a decorator, this has taken the name under which the function would be pickled.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return jit, (self.function, self.schedule, self.dynamic, self.log)

    def __repr__(self) -> str:
        return f"tedsl.jit({getattr(self.function, '__name__', self.function)})"


@overload
def jit(
    fn: Callable[..., Any], schedule: Any = ..., dynamic: bool = ..., log: Any = ...
) -> Jit: ...
@overload
def jit(
    fn: None = ..., schedule: Any = ..., dynamic: bool = ..., log: Any = ...
) -> Callable[[Callable[..., Any]], Jit]: ...
def jit(fn: Any = None, schedule: Any = None, dynamic: bool = False, log: Any = None) -> Any:
    """Make `fn`, a function of tensors, callable on arrays. It is also a decorator.

    Arrays, alone or in lists, tuples and dicts, become placeholders. Every other argument is a
    constant that is compiled in. `out=` gives arrays to fill. There is one kernel for each set of
    shapes, dtypes and constants; with `dynamic`, only ranks matter and not sizes. `schedule` is a
    function from the output tensor, or the list of them, to a schedule, in place of
    `schedules.auto`. `log` is the path of a tuning log, whose schedules come before either.

    >>> import numpy as np, tedsl, topi
    >>> @tedsl.jit
    ... def centre(x, axis=-1):
    ...     return x - topi.mean(x, axis, keepdims=True)
    >>> centre(np.array([1.0, 2.0, 6.0]))
    array([-2., -1.,  3.])
    """
    if schedule is not None and not callable(schedule):
        raise DTypeError(
            "schedule must be a function that takes the outputs and returns their schedule, "
            f"but got {type(schedule).__name__}"
        )
    if fn is None:
        return partial(jit, schedule=schedule, dynamic=dynamic, log=log)
    if isinstance(fn, ufunc):
        raise DTypeError(f"NumPy's {fn.__name__} cannot take tensors; look for it in topi")
    if not callable(fn) or isinstance(fn, Tensor | Kernel):
        raise DTypeError(f"jit needs a function of tensors, but got {fn!r}")
    function = fn.function if isinstance(fn, Jit) else fn
    if is_operator(function) and schedule is None and log is None:
        return _shared(function, bool(dynamic))
    return Jit(function, schedule, bool(dynamic), log)


@lru_cache(maxsize=128)
def _shared(operator: Callable[..., Any], dynamic: bool) -> Jit:
    """An operator depends on its arguments alone, so `jit(topi.add)(a, b)` in a loop stays warm."""
    return Jit(operator, dynamic=dynamic)
