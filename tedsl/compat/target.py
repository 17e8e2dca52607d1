"""`tvm.target`."""

import re
from typing import Any

from tedsl.compat.missing import lacking, namespace
from tedsl.target import parse_target

# Options that guided TVM's own schedules and libraries, and do not decide what the code needs.
_IGNORED = re.compile(r"\s--?(keys|libs|device|model|num-cores|opt-level)[= ]\S+")


class Target:
    """A CPU. TVM's plain "llvm" meant the oldest of this architecture; here it is this one."""

    kind = namespace("TargetKind", "tedsl.build", name="llvm")

    def __init__(self, target: Any = "llvm", host: Any = None) -> None:
        self._text = _IGNORED.sub("", "llvm" if target in (None, "c") else str(target))
        self.mcpu, self.host = parse_target(self._text).name, host

    def __enter__(self) -> "Target":
        return self

    def __exit__(self, *error: object) -> None:
        pass

    def __repr__(self) -> str:
        return self._text


create = Target
__getattr__ = lacking("target", "the targets of tedsl.build")
__all__ = ["Target", "create"]
