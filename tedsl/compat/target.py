"""`tvm.target`."""

import re
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from tedsl.compat.missing import lacking
from tedsl.target import parse_target
from tedsl.target.cuda import MOST_THREADS, WARP

# Options that guided TVM's own schedules and libraries, and do not decide what the code needs.
_GUIDES = "keys|libs|device|model|num-cores|opt-level|max_num_threads|thread_warp_size"
_IGNORED = re.compile(rf"\s--?({_GUIDES})[= ]\S+")
_KINDS = {"c": "llvm", "nvptx": "cuda"}
_entered = ContextVar[tuple["Target", ...]]("targets", default=())


class Target:
    """TVM's plain "llvm" meant the oldest CPU of this architecture; here it is this one."""

    kind = SimpleNamespace(name="llvm")
    keys: tuple[str, ...] = ("cpu",)

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        kind, space, options = str(target or Target.current() or "llvm").partition(" ")
        self._text = _IGNORED.sub("", f"{_KINDS.get(kind, kind)}{space}{options}")
        self.mcpu, self.host = parse_target(self._text).name, host
        if self._text.startswith("cuda"):
            self.kind, self.keys = SimpleNamespace(name="cuda"), ("cuda", "gpu")
            self.arch, self.max_num_threads, self.thread_warp_size = self.mcpu, MOST_THREADS, WARP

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


def cuda(model: str = "unknown", arch: str | None = None, options: Any = None) -> Target:
    return Target(f"cuda -arch={arch}" if arch else "cuda")


create = Target
__getattr__ = lacking("target", "the targets of tedsl.build")
__all__ = ["Target", "create", "cuda"]
