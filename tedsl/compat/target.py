"""`tvm.target`."""

import re
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tedsl.compat.missing import lacking
from tedsl.target import parse_target

# Options that guided TVM's own schedules and libraries, and do not decide what the code needs.
_IGNORED = re.compile(r"\s--?(keys|libs|device|model|num-cores|opt-level)[= ]\S+")
_entered = ContextVar[tuple["Target", ...]]("targets", default=())


class Target:
    """A CPU. TVM's plain "llvm" meant the oldest of this architecture; here it is this one."""

    kind = SimpleNamespace(name="llvm")
    keys = ("cpu",)

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        target = target or Target.current()
        self._text = _IGNORED.sub("", "llvm" if target in (None, "c") else str(target))
        self.mcpu, self.host = parse_target(self._text).name, host

    @staticmethod
    def current(allow_none: bool = True) -> "Target | None":
        """That of the innermost `with` block."""
        return (_entered.get() or (None,))[-1]

    def __enter__(self) -> "Target":
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])

    def __repr__(self) -> str:
        return self._text


create = Target
__getattr__ = lacking("target", "the targets of tedsl.build")
__all__ = ["Target", "create"]
