"""`tvm.transform`."""

from collections.abc import Callable, Iterable
from contextvars import ContextVar
from functools import reduce
from typing import Any

from tedsl.compat.missing import lacking

Pass = Callable[[Any], Any]
_opt_level = ContextVar("opt_level", default=3)


class PassContext:
    """Only `opt_level` matters: which passes run does not change results."""

    def __init__(self, opt_level: int = 2, *lists: Any, **options: Any) -> None:
        self.opt_level = opt_level

    @classmethod
    def current(cls) -> "PassContext":
        return cls(_opt_level.get())

    def __enter__(self) -> "PassContext":
        self._token = _opt_level.set(min(self.opt_level, 3))
        return self

    def __exit__(self, *error: object) -> None:
        _opt_level.reset(self._token)


def Sequential(passes: Iterable[Pass] = (), opt_level: int = 0, name: str = "sequential") -> Pass:
    steps = list(passes)
    return lambda mod: reduce(lambda changed, step: step(changed), steps, mod)


def PrintIR(header: str = "") -> Pass:
    def show(mod: Any) -> Any:
        print(f"{header}\n{mod!r}")
        return mod

    return show


__getattr__ = lacking("transform", "tedsl.graph.passes")
__all__ = ["PassContext", "PrintIR", "Sequential"]
