"""Call functions of tensors on arrays, compiling once for each signature."""

import os
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial, update_wrapper
from types import MethodType
from typing import Any, NamedTuple, TypeAlias, overload

import numpy as np
from numpy import ndarray

import schedules
from schedules import records
from tedsl.driver import build, build_with
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir.lifetimes import compiling
from tedsl.lang import Tensor
from tedsl.lang.nested import leaves
from tedsl.lang.numpy_syntax import NumPySyntax
from tedsl.runtime import Kernel
from tedsl.runtime.cuda.arrays import copy_into
from tedsl.runtime.cuda.dlpack import gpu_of
from tedsl.schedule import Schedule
from tedsl.target import Target, parse_target
from tedsl.tracing.signatures import ON_GPU, as_array, describe
from tedsl.tracing.steps.building import by_default
from tedsl.tracing.syntax.scope import tracing
from tedsl.tracing.trace import Function, Trace, attempted, trace
from topi.signature import is_operator

MOST_KERNELS = 256  # Of one function. Past that, the oldest is forgotten.

Scheduler: TypeAlias = Callable[..., Schedule]
Log: TypeAlias = str | os.PathLike[str]


class _Compiled(NamedTuple):
    kernel: Kernel
    trace: Trace
    direct: bool
    """Whether the kernel returns its outputs in the very form that the function did."""


class Jit:
    """A function of tensors that takes and returns arrays. `tedsl.jit` makes one."""

    inplace = False

    def __init__(
        self,
        function: Function,
        schedule: Scheduler | None = None,
        dynamic: bool = False,
        log: Log | None = None,
        target: str | Target | None = None,
    ) -> None:
        update_wrapper(self, function, updated=())
        self.function, self.schedule, self.dynamic, self.log = function, schedule, dynamic, log
        self.target = target
        self._cache: dict[tuple[object, ...], _Compiled] = {}
        self._compiling = threading.RLock()

    def __call__(self, /, *args: object, out: object = None, **kwargs: object) -> Any:
        # This is every call's overhead, so plain arrays are described in line.
        key: list[object] = []
        arrays: list[object] = []
        dynamic = self.dynamic
        for value in args:
            if type(value) is ndarray:
                key += value.ndim if dynamic else value.shape, value.dtype
                arrays.append(value)
            else:
                describe(value, dynamic, key, arrays)
        if kwargs:
            key.append(None)  # Tells them from a dict that is passed by position.
            describe(kwargs, dynamic, key, arrays)

        compiled = self._cache.get(tuple(key))
        if compiled is None:
            if _holds_tensors(args, kwargs):
                return self._inlined(args, kwargs, out)
            compiled = self._compiled(tuple(key), args, kwargs)
        kernel, traced, direct = compiled
        if out is None:
            return kernel(*arrays) if direct else traced.arrange(traced.flat(kernel(*arrays)))
        if type(out) is ndarray and len(traced.outputs) == 1:
            kernel(*arrays, out)
        else:
            kernel(*arrays, *traced.targets(out))
        return out

    def _inlined(self, args: Sequence[object], kwargs: Mapping[str, object], out: object) -> object:
        """Run as part of a larger computation."""
        if out is not None:
            raise ArgumentError("out= is for a call on arrays, but this one has a tensor")
        with tracing(self.inplace):
            if self.inplace:  # A second attempt would repeat the writes of the first.
                return self.function(*args, **kwargs)
            return attempted(self.function, lambda function: function(*args, **kwargs))

    def trace(self, /, *args: object, **kwargs: object) -> Trace:
        """The computation that these arguments define."""
        return trace(self.function, args, kwargs, self.dynamic, self.inplace)

    def schedule_for(self, traced: Trace, target: str | Target | None = None) -> Schedule:
        """The schedule with which a traced computation is compiled."""
        target = target or self.target or "llvm"
        return self._chosen_schedule(traced, target) or schedules.auto(traced.outputs, target)

    def _chosen_schedule(self, traced: Trace, target: str | Target) -> Schedule | None:
        logged = records.tuned(traced.outputs, self.log, target)
        if logged or self.schedule is None:
            return logged
        return self.schedule(traced.to_schedule)

    def kernel(self, /, *args: object, **kwargs: object) -> Kernel:
        """The kernel that a call with these arguments runs. It takes the arrays alone."""
        return self._compiled(self._signature(args, kwargs)[0], args, kwargs).kernel

    def forget(self) -> None:
        """Drop the compiled kernels, so that later calls read the log again."""
        with self._compiling:
            self._cache.clear()

    def _signature(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[tuple[object, ...], list[object]]:
        """All that compiling depends on in the arguments, and the arrays among them."""
        key: list[object] = []
        arrays: list[object] = []
        for value in args:
            describe(value, self.dynamic, key, arrays)
        if kwargs:
            key.append(None)
            describe(kwargs, self.dynamic, key, arrays)
        return tuple(key), arrays

    @compiling()
    def _compiled(
        self, key: tuple[object, ...], args: Sequence[object], kwargs: Mapping[str, object]
    ) -> _Compiled:
        with self._compiling:
            if key not in self._cache:
                traced = self.trace(*args, **kwargs)
                form, count = traced.structure, len(traced.outputs)
                flat = type(form) is tuple and count > 1 and form == tuple(range(count))
                compiled = _Compiled(
                    self._built(traced, key), traced, flat or (form == 0 and count == 1)
                )
                if len(self._cache) >= MOST_KERNELS:
                    del self._cache[next(iter(self._cache))]
                self._cache[key] = compiled
            return self._cache[key]

    def _built(self, traced: Trace, key: Sequence[object]) -> Kernel:
        is_on_gpu = any(part is ON_GPU for part in key)
        target = parse_target(self.target or ("cuda" if is_on_gpu else "llvm"))
        if chosen := self._chosen_schedule(traced, target):
            return build(chosen, traced.arguments, target, traced.name)
        return build_with(by_default, traced.outputs, traced.arguments, target, traced.name)

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        # As a decorator, this has taken the name under which the function would be pickled.
        name = getattr(self, "__qualname__", "")
        if getattr(sys.modules.get(self.__module__), name, None) is self:
            return name
        return jit, (
            self.function,
            self.schedule,
            self.dynamic,
            self.log,
            self.target,
            self.inplace,
        )

    def __repr__(self) -> str:
        return f"tedsl.jit({getattr(self.function, '__name__', self.function)})"


def _holds_tensors(args: Sequence[object], kwargs: Mapping[str, object]) -> bool:
    return any(isinstance(leaf, NumPySyntax) for leaf in leaves((args, kwargs)))


class InPlaceJit(Jit):
    """A function that may assign into its arguments. Its kernel gives their new contents first."""

    inplace = True

    def __call__(self, /, *args: object, out: object = None, **kwargs: object) -> Any:
        key, arrays = self._signature(args, kwargs)
        if (compiled := self._cache.get(key)) is None:
            if _holds_tensors(args, kwargs):
                return self._inlined(args, kwargs, out)
            compiled = self._compiled(key, args, kwargs)
        kernel, traced, _ = compiled
        if not traced.written and out is not None:
            kernel(*arrays, *traced.targets(out))
            return out
        if out is not None:
            raise ArgumentError(f"{traced.name} assigns into its arguments, so it takes no out=")
        _check_apart(traced, arrays)
        written = [arrays[n] for n in traced.written]
        others = traced.outputs[len(written) :]
        is_on_gpu = any(gpu_of(array) is not None for array in written)
        is_static = all(isinstance(size, int) for tensor in others for size in tensor.shape)
        if is_static and not (is_on_gpu and others):
            results = [*written, *(np.empty(tensor.shape, tensor.dtype) for tensor in others)]
            kernel(*arrays, *results)
            return traced.arrange(results)
        results = list(traced.flat(kernel(*arrays)))
        for n, array in enumerate(written):
            if is_on_gpu:
                copy_into(array, results[n])
            else:
                np.copyto(_viewed(array), _viewed(results[n]))
            results[n] = array
        return traced.arrange(results)

    def _signature(
        self, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> tuple[tuple[object, ...], list[object]]:
        # Whether a reshape is a view depends on the layout; and one array may come twice.
        key, arrays = super()._signature(args, kwargs)
        identities = list(map(id, arrays))
        layouts = [_viewed(array).flags.c_contiguous for array in arrays]
        return (*key, *layouts, *map(identities.index, identities)), arrays


def _viewed(array: object) -> ndarray:
    view = as_array(array)
    assert view is not None
    return view


def _check_apart(traced: Trace, arrays: Sequence[object]) -> None:
    """The kernel is traced for arguments that do not see each other's writes."""
    views = list(map(_viewed, arrays))
    for n in traced.written:
        for other, view in enumerate(views):
            if arrays[other] is not arrays[n] and np.shares_memory(views[n], view):
                raise ArgumentError(
                    f"{traced.name} assigns into {traced.inputs[n].name}, which shares memory with "
                    f"{traced.inputs[other].name}; pass the whole array and slice it inside, or "
                    "pass a copy"
                )


@overload
def jit(
    fn: Function,
    schedule: Scheduler | None = ...,
    dynamic: bool = ...,
    log: Log | None = ...,
    target: str | Target | None = ...,
    inplace: bool = ...,
) -> Jit: ...
@overload
def jit(
    fn: None = ...,
    schedule: Scheduler | None = ...,
    dynamic: bool = ...,
    log: Log | None = ...,
    target: str | Target | None = ...,
    inplace: bool = ...,
) -> Callable[[Function], Jit]: ...
def jit(
    fn: Function | None = None,
    schedule: Scheduler | None = None,
    dynamic: bool = False,
    log: Log | None = None,
    target: str | Target | None = None,
    inplace: bool = False,
) -> Jit | Callable[[Function], Jit]:
    """Make `fn`, a function of tensors, callable on arrays. It is also a decorator.

    Arrays, alone or in lists, tuples and dicts, become placeholders. Every other argument is a
    constant that is compiled in. `out=` gives arrays to fill. There is one kernel for each set of
    shapes, dtypes and constants; with `dynamic`, only ranks matter and not sizes. `schedule` is a
    function from the output tensor, or the list of them, to a schedule, in place of
    `schedules.auto`. `log` is the path of a tuning log, whose schedules come before either.
    `target` is as for `build`, and by default where the arrays live. With `inplace`, `x += y` and
    `x[1:] = y` write through every alias and into the caller's arrays, as in NumPy.

    >>> import numpy as np, tedsl
    >>> @tedsl.jit
    ... def centre(x, axis=-1):
    ...     return x - x.mean(axis, keepdims=True)
    >>> centre(np.array([1.0, 2.0, 6.0]))
    array([-2., -1.,  3.])
    """
    if schedule is not None and not callable(schedule):
        raise DTypeError(
            "schedule must be a function that takes the outputs and returns their schedule, "
            f"but got {type(schedule).__name__}"
        )
    if target is not None:
        parse_target(target)
    if fn is None:
        return partial(
            jit, schedule=schedule, dynamic=dynamic, log=log, target=target, inplace=inplace
        )
    if not callable(fn) or isinstance(fn, Tensor | Kernel):
        raise DTypeError(f"jit needs a function of tensors, but got {fn!r}")
    function = fn.function if isinstance(fn, Jit) else fn
    if is_operator(function) and (schedule, log, target) == (None, None, None) and not inplace:
        return _shared(function, bool(dynamic))
    return (InPlaceJit if inplace else Jit)(function, schedule, bool(dynamic), log, target)


@lru_cache(maxsize=128)
def _shared(operator: Function, dynamic: bool) -> Jit:
    """An operator depends on its arguments alone, so `jit(topi.add)(a, b)` in a loop stays warm."""
    return Jit(operator, dynamic=dynamic)
