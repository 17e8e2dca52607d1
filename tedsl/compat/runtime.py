"""`tvm.runtime`, and building and timing kernels."""

import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import tedsl
from tedsl.compat import nd
from tedsl.compat.missing import lacking
from tedsl.compat.schedule import Schedule
from tedsl.compat.target import Target
from tedsl.compat.tir import const
from tedsl.compat.values import Tensor, parameters_for
from tedsl.errors import ArgumentError, DTypeError
from tedsl.runtime import Kernel

NDArray, ndarray, cpu, device = nd.NDArray, nd, nd.cpu, nd.device


def convert(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [convert(item) for item in value]
    return value if isinstance(value, Tensor | str) else const(value)


def enabled(target: Any) -> bool:
    return nd.is_cpu(target)


class Timing:
    """The seconds that one call took, in each repeat."""

    def __init__(self, call: Callable[[], Any], number: int, repeat: int, min_ms: float) -> None:
        call()
        while min_ms and timeit.timeit(call, number=number) < min_ms / 1000:
            number *= 2
        self.results = tuple(t / number for t in timeit.repeat(call, number=number, repeat=repeat))
        statistics = (float(f(self.results)) for f in (np.mean, np.median, min, max, np.std))
        self.mean, self.median, self.min, self.max, self.std = statistics

    def __repr__(self) -> str:
        return f"mean {self.mean * 1e3:.4f} ms, std {self.std * 1e3:.4f} ms"


class Module:
    """A built kernel. `kernel` is tedsl's own."""

    imported_modules = ()
    entry_name = property(lambda self: self.kernel.name)
    __getattr__ = lacking("Module", "its attribute kernel")

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel

    def _arguments(self, args: Sequence[Any]) -> list[Any]:
        """A `te.var` that is both a scalar and a size is two neighbouring parameters."""
        given, params = list(nd.as_numpy(args)), self.kernel.signature.params
        for n, param in enumerate(params[1:], 1):
            before = params[n - 1]
            if (before.kind, param.kind, before.name) == ("scalar", "size", param.name):
                given[n:n] = given[n - 1 : n] if len(given) < len(params) else []
        if len(given) != len(params):
            names = ", ".join(dict.fromkeys(param.name for param in params))
            raise DTypeError(f"{self.entry_name} takes ({names}), but got {len(args)} arguments")
        return given

    def __call__(self, *args: Any) -> None:
        self.kernel(*self._arguments(args))

    def __getitem__(self, name: str) -> "Module":
        if name != self.entry_name:
            raise ArgumentError(f"this module has the function {self.entry_name!r}, not {name!r}")
        return self

    get_function = __getitem__

    def time_evaluator(
        self, func_name: str, dev: Any, number: int = 10, repeat: int = 1, min_repeat_ms: float = 0
    ) -> Callable[..., Timing]:
        kernel = self[func_name].kernel

        def evaluate(*args: Any) -> Timing:
            given = self._arguments(args)
            return Timing(lambda: kernel(*given), number, repeat, min_repeat_ms)

        return evaluate

    def get_source(self, fmt: str = "") -> str:
        return str(self.kernel.get_source("asm" if fmt == "s" else fmt or "ll"))

    def export_library(self, file_name: Any) -> None:
        """A file for `load_module`. It is no shared library; for C, see `kernel.export`."""
        self.kernel.save(file_name)


def load_module(path: Any) -> Any:
    from tedsl.compat.executors import Library
    from tedsl.compat.relay_ops import register_changed

    register_changed()
    loaded = tedsl.load(path)
    return Module(loaded) if isinstance(loaded, Kernel) else Library(loaded)


@dataclass
class Lowered:
    """It prints as the loops of a schedule, and can be built."""

    schedule: Any
    args: list[Any]
    name: str

    def script(self) -> str:
        return str(tedsl.lower(self.schedule, self.args, self.name))

    def show(self) -> None:
        print(self)

    __repr__ = script


def lower(
    sch: Schedule, args: Any, name: str = "main", binds: Any = None, simple_mode: bool = False
) -> Lowered:
    if not isinstance(sch, Schedule) or not isinstance(args, tuple | list):
        raise DTypeError("expected a schedule from tedsl.compat's te, and a list of arguments")
    if binds:
        raise ArgumentError("binds is not supported: a kernel takes strided arrays as they are")
    return Lowered(sch.finished(), [p for arg in args for p in parameters_for(arg)], name)


def build(
    inputs: Any,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    *,
    name: str = "default_function",
    binds: Any = None,
) -> Module:
    cpu = str(Target(target))
    lowered = inputs if isinstance(inputs, Lowered) else lower(inputs, args, name, binds)
    return Module(tedsl.build(lowered.schedule, lowered.args, cpu, lowered.name))


__getattr__ = lacking("runtime", "tedsl.build and tedsl.load")
__all__ = ["Module", "NDArray", "const", "convert", "cpu", "device", "enabled", "load_module"]
__all__ += ["ndarray"]
