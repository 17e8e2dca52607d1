"""What the functions of one kernel share while they are generated."""

from collections.abc import Sequence
from itertools import count

from tedsl.codegen.llvm.intrinsics import module_of
from tedsl.codegen.llvm.machine import NEXT_MODULE
from tedsl.ir import Buffer, Intrinsic, Program
from tedsl.llvm.builder import Module
from tedsl.target import Target

# A call of up to this many iterations is over sooner than another thread could use the GIL.
_BRIEF_ITERATIONS = 2**14


class Unit:
    """An LLVM module in the making, and the facts about it that the runtime needs."""

    def __init__(self, target: Target) -> None:
        features = ",".join("+" + feature for feature in target.features)
        attributes = (
            f'"target-cpu"="{"x86-64" if target.is_x86 else "generic"}" "tune-cpu"="{target.name}" '
            f'"target-features"="{features}" "prefer-vector-width"="512"'
        )
        self.target, self.module = target, Module(target.has_fma, attributes, target.features)
        self.functions: dict[Program, str] = {}
        self.failures: dict[tuple[str, tuple[str | None, ...]], int] = {}
        self.late_outputs: set[Buffer] = set()
        """The outputs whose shapes depend on data."""
        self.brief_up_to = 2**62
        """A call is brief if no array has more elements than this, and no integer is larger."""
        self._serials = count()
        self._linked: dict[str, str] = {}

    def source(self) -> str:
        """The LLVM IR of the module, and then that of each intrinsic."""
        own = f'target triple = "{self.target.triple}"\n{self.module}'
        return NEXT_MODULE.join([own, *self._linked.values()])

    def link(self, intrinsic: Intrinsic) -> str:
        """The name by which to call it."""
        symbol, self._linked[symbol] = module_of(intrinsic)
        return symbol

    def symbol(self, kind: str) -> str:
        """A new name for a function. Users' names never become symbols."""
        return f"{kind}{next(self._serials)}"

    def failure_code(self, error: str, message: Sequence[str | None]) -> int:
        """The number, from 1, of a failure. None in the message stands for a reported value."""
        return self.failures.setdefault((error, tuple(message)), len(self.failures) + 1)

    def note_work(self, iterations: float, unknown_extents: int = 0) -> None:
        """Some code runs `iterations` times, within loops whose extents depend on sizes."""
        room = _BRIEF_ITERATIONS / max(iterations, 1)
        if room < 1:
            self.brief_up_to = -1
        elif unknown_extents:
            self.brief_up_to = min(self.brief_up_to, int(room ** (1 / unknown_extents)))
