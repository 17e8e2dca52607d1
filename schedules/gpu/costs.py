"""What a launch costs, in cycles of a middling GPU. The figures are for ranking, not predicting."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from schedules.features import Features
from schedules.stages import StageInfo
from tedsl.analysis import Access
from tedsl.arith import polynomial
from tedsl.ir import Const, Load, Var
from tedsl.target.cuda import SECTOR_BYTES, WARP

BLOCK_THREADS = 256
MULTIPROCESSORS = 64
_RESIDENT_THREADS = 1024  # On each multiprocessor.
_LAUNCH = 3000
_WAIT, _UNDER_WAY = 60, 4  # For each load, when a thread has so many under way.
_SECTORS_A_CYCLE, _LINE_BYTES = 2, 128  # A cache also looks up only one line a cycle.

Lanes = Sequence[tuple[Var, int]]
"""The loops that a warp's threads cover, innermost first, each with its extent."""


@dataclass(frozen=True)
class Candidate:
    """One way to compute a stage in a launch, perhaps with some of its producers."""

    kind: str
    cycles: float
    members: Sequence[StageInfo]
    apply: Callable[[], Collection[StageInfo]]
    """Takes the steps, and gives the stages that it could place."""


class Cycles(NamedTuple):
    """The cycles for which all warps keep a multiprocessor busy, and for which each one waits."""

    busy: float = 0
    waiting: float = 0

    def plus(self, other: "Cycles") -> "Cycles":
        return Cycles(self.busy + other.busy, self.waiting + other.waiting)

    def cycles(self, blocks: int, threads: int) -> float:
        waves = math.ceil(blocks * threads / (MULTIPROCESSORS * _RESIDENT_THREADS))
        return _LAUNCH + self.busy / min(max(blocks, 1), MULTIPROCESSORS) + self.waiting * waves


def request_cycles(access: Access, lanes: Lanes, vector: int = 1) -> float:
    """For one access by a warp, each of whose threads takes `vector` steps of the first loop."""
    offsets, rest = np.zeros(WARP * vector, int), np.arange(WARP * vector)
    for var, extent in lanes:
        rest, index = np.divmod(rest, max(extent, 1))
        stride = access.stride(var)
        offsets += index * (SECTOR_BYTES * 1021 if stride is None else stride)
    sectors, lines = (
        len(np.unique(offsets * access.itemsize // n)) for n in (SECTOR_BYTES, _LINE_BYTES)
    )
    return max(sectors / _SECTORS_A_CYCLE, lines)


def arithmetic_cycles(features: Features) -> float:
    """For one term or element in each thread of a warp. The costs are those of a vector unit."""
    loops = features.nested
    return sum(
        x * math.prod(loops.get(v, 1) for v in used) for (used, _), x in features.arithmetic.items()
    )


def pass_over(features: Features, lanes: Lanes, vector: int, warps: float, turns: int) -> Cycles:
    """A stage, in warps whose threads each take some `turns` of `vector` terms or elements."""
    busy, loads = vector * arithmetic_cycles(features) + 1, 0.0
    for access in (*features.reads.values(), *features.writes):
        times: float = math.prod(features.nested.get(var, 1) for var in access.variables)
        if features.steps and access.variables.isdisjoint(features.steps):
            times /= turns
        busy += times * request_cycles(access, lanes, vector)
        loads += times
    return Cycles(
        busy * warps * turns,
        _WAIT * min(loads, 1 + loads / 4) * max(turns, _UNDER_WAY) + 4 * busy * turns,
    )


def widest_vector(features: Features, var: Var) -> int:
    """How many steps along a loop each thread can take with one aligned access to each operand."""
    stage = features.stage
    elements = [*features.reads, *(write.target for write in stage.definition.writes)]
    moving = [element for element in elements if var in element.variables]
    if not moving or features.tests or features.nested or stage.spans[var].start.variables:
        return 1
    width = min(features.target.lanes(element.dtype) for element in moving)
    while width > 1 and not all(is_aligned(element, var, width) for element in moving):
        width //= 2
    is_alone = len(features.long([*features.axes, *features.steps])) == 1
    return (
        width if is_alone or (var in features.static and features.extents[var] % width == 0) else 1
    )


def is_aligned(element: Load, var: Var, width: int) -> bool:
    """Whether `width` steps of a loop, from a multiple of that, are one aligned run of elements."""
    *others, last = element.indices
    rest, length = polynomial(last) - polynomial(var), element.buffer.shape[-1]
    if any(var in node.variables for node in (*others, *rest.atoms())) or element.indices[-1].reads:
        return False
    whole_rows = not others or (isinstance(length, Const) and length.value % width == 0)
    return whole_rows and all(factor % width == 0 for factor in rest.terms.values())
