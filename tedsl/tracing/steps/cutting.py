"""Where to cut a trace: between a loop's rounds, and around small writes into large tensors."""

import math
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tedsl.analysis import typical
from tedsl.ir import ZERO, Buffer, DataSize, Expr, Load, Reduction, dtypes, find, loads, walk
from tedsl.lang import Operation, Scan, Tensor, producers_first
from tedsl.tracing.steps.forms import Form

_FEWEST_ROUNDS = 3
_FEWEST_SAVED = 12  # Operations that need no compiling, for a cut to be worth a pass over memory.
_MOST_FUSED = 128  # Operations of element-wise rounds, which are best kept in registers together.
_LONGEST_ROUND = 2000
_LARGE_BYTES = 32 << 10  # Of a tensor that is not worth copying for a small write.

Unit = list[Operation]
"""What cannot be cut: one operation, or a scan with its steps."""


class _Run(NamedTuple):
    """The units from `start` up to `stop` repeat with a period."""

    start: int
    stop: int
    period: int


def cut(outputs: Sequence[Tensor]) -> list[list[Operation]]:
    """The operations behind the outputs, as steps to run in order."""
    ops = producers_first(tensor.op for tensor in outputs)
    ops = [op for op in producers_first(sorted(ops, key=lambda op: op.serial)) if op.definition]
    if any(_has_size_from_data(tensor.buffer) for tensor in outputs):
        return [ops]
    inner = {step for op in ops if isinstance(op, Scan) for step in op.body}
    units = [[*op.body, op] if isinstance(op, Scan) else [op] for op in ops if op not in inner]
    cutter = _Cutter(units)
    for run in cutter.runs():
        cutter.cut_run(run)
    cutter.cut_writes()
    ends = pairwise(sorted(cutter.cuts - cutter.forbidden))
    return [[op for unit in units[start:stop] for op in unit] for start, stop in ends]


def _size(shape: Sequence[Expr]) -> int:
    return math.prod(map(typical, shape))


def _has_size_from_data(buffer: Buffer) -> bool:
    return bool(find(DataSize, *buffer.shape))


def _bytes(buffer: Buffer) -> int:
    return _size(buffer.shape) * dtypes.itemsize(buffer.dtype)


def written_over(op: Operation) -> Buffer | None:
    """The tensor that a scatter starts as a copy of."""
    assert op.definition
    match op.definition.fills if op.definition.kind == "scatter" else ():
        case (fill,) if isinstance(fill.value, Load) and fill.value.indices == fill.target.indices:
            return fill.value.buffer
    return None


class _Cutter:
    def __init__(self, units: list[Unit]) -> None:
        self.units, self.cuts = units, {0, len(units)}
        self.taken = np.zeros(len(units), bool)
        """Whether a unit belongs to a loop that has been cut."""
        self.made = {b: n for n, unit in enumerate(units) for op in unit for b in op.buffers}
        self.inputs = {op: op.inputs for unit in units for op in unit}
        self.last_read: dict[Buffer, int] = {
            b: n for n, unit in enumerate(units) for op in unit for b in self.inputs[op]
        }
        # What passes between steps is laid out before any of them runs.
        late = (
            (n, self.last_read.get(b, n)) for b, n in self.made.items() if _has_size_from_data(b)
        )
        self.forbidden = {at for first, last in late for at in range(first + 1, last + 1)}

    def runs(self) -> Iterator[_Run]:
        """The repeats among the units that are not taken yet, inner loops first."""
        if len(self.units) <= _FEWEST_SAVED:
            return
        known: dict[Hashable, int] = {}
        forms = np.array([known.setdefault(Form(unit).key, len(known)) for unit in self.units])
        for period in range(1, min(len(forms) // _FEWEST_ROUNDS, _LONGEST_ROUND) + 1):
            free = ~self.taken
            repeats = (forms[period:] == forms[:-period]) & free[period:] & free[:-period]
            edges = np.flatnonzero(np.diff(repeats, prepend=False, append=False)).reshape(-1, 2)
            least = max(_FEWEST_SAVED, (_FEWEST_ROUNDS - 1) * period)
            for start, stop in edges[edges[:, 1] - edges[:, 0] >= least].tolist():
                if not self.taken[start : stop + period].any():
                    yield _Run(start, stop + period, period)

    def cut_run(self, run: _Run) -> None:
        """Cut where the fewest bytes are alive: after each round, or after as many as can fuse."""
        start, stop, period = run
        length = period
        carried = self._carried(run)
        last = self.units[stop - period : stop]
        if all(_is_elementwise(op, carried) for unit in last for op in unit):
            length *= max(_MOST_FUSED // period, 1)
            if not carried or stop - start < 2 * length:
                return
        middle = start + (stop - start) // period // 2 * period
        near = range(max(middle - 2 * period, 0), min(middle + period, stop))
        inside = [(buffer, n) for n in near for buffer in self.units[n][-1].buffers]

        def alive(at: int) -> tuple[bool, int]:
            crossing = (b for b, n in inside if n < at <= self.last_read.get(b, n))
            return at in self.forbidden, sum(map(_bytes, crossing))

        offset = min(range(period), key=lambda offset: alive(middle + offset))
        if middle + offset not in self.forbidden:
            self.cuts.update(range(start + offset, stop + 1, length))
            self.taken[start:stop] = True

    def _carried(self, run: _Run) -> set[Buffer]:
        """What depends on the first round; nothing, unless the last round does."""
        first = self.units[run.start : run.start + run.period]
        reached: set[Buffer] = {buffer for unit in first for buffer in unit[-1].buffers}
        for unit in self.units[run.start + run.period : run.stop]:
            for op in unit:
                if not reached.isdisjoint(self.inputs[op]):
                    reached.update(op.buffers)
        last = (
            b for unit in self.units[run.stop - run.period : run.stop] for b in unit[-1].buffers
        )
        return set() if reached.isdisjoint(last) else reached

    def cut_writes(self) -> None:
        """Give a scatter a step of its own, in which it can work on the tensor's own memory.

        That pays where the tensor has to be stored anyway: in a loop, or after another scatter.
        """
        for n, (*_, op) in enumerate(self.units):
            if (old := written_over(op)) and old in self.made and _bytes(old) >= _LARGE_BYTES:
                before = self.units[self.made[old]][-1].definition
                assert before and op.definition
                is_small = 2 * _size([axis.stop for axis in op.definition.axes]) < _size(old.shape)
                if before.kind == "scatter" or (is_small and self.taken[n]):
                    self.cuts.update([self.made[old] + 1, n + 1])


def _is_elementwise(op: Operation, carried: set[Buffer]) -> bool:
    """Whether an operation needs only its own element of what earlier rounds gave."""
    assert op.definition
    reading = walk(op.definition, enter=lambda node: node.reads)
    if op.definition.kind != "compute" or any(isinstance(x, Reduction) for x in reading):
        return False
    if not carried:
        return True
    axes = op.definition.axes
    own = (tuple(a.var for a in axes), tuple(a.var if typical(a.stop) > 1 else ZERO for a in axes))
    return all(x.indices in own for x in loads(*op.definition.values) if x.buffer in carried)
