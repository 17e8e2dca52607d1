"""Streaming a product through the reductions before it, which makes attention flash attention.

Each lane takes one row of the statistics, such as a query, so no sum or maximum crosses lanes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from schedules.arithmetic import Tile
from schedules.cpu.candidates import Candidate
from schedules.features import Features, Layout
from schedules.nests import LoopNest
from schedules.stages import StageInfo
from tedsl import te
from tedsl.ir import Compare, Var, find

_BLOCK = 96  # Terms: whole register tiles of any usual height, whose scores stay in L1.
_FEWEST_MASKED, _FEWEST = 2 * _BLOCK, 2048
"""Terms from which streaming pays: by the blocks that a mask spares, or else by its traffic."""


def row_axis(features: Features) -> Var | None:
    """If a stage is a product with long rows that their own extremes have scaled, their axis."""
    stage = features.stage
    if len(stage.reduce) != 1 or features.divisions or stage.in_scan or not features.long_axes:
        return None
    step, column = stage.reduce[0].span, features.long_axes[-1]
    values = [x for x in features.operands if column in x.variables]
    rows = [v for v in features.long_axes if all(v not in x.variables for x in values)]
    extremes = [
        each
        for each in stage.upstream[1:]
        for x in each.formula.reductions
        if x.name in ("min", "max") and [span.stop for span in x.ranges] == [step.stop]
    ]
    if not (values and rows and extremes) or features.dtype not in ("float32", "float64"):
        return None
    row, is_masked = rows[-1], any(map(_is_masked, extremes))
    if row in features.static and step.var in features.static:
        enough = features.depth >= (_FEWEST_MASKED if is_masked else _FEWEST)
        return row if enough and features.extents[row] >= _width(features) else None
    # Without a mask there may well be just one row, as when a model decodes.
    return row if is_masked else None


def _is_masked(stage: StageInfo) -> bool:
    """Whether a comparison of a row's index with a term's decides about its terms."""
    upstream = (test for each in stage.upstream for test in each.formula.tests)
    tests = find(Compare, *upstream, *(x.where for x in stage.formula.reductions))
    return any(sum(v.kind == "index" for v in test.variables) > 1 for test in tests)


def _width(features: Features) -> int:
    return features.target.register_tile(features.dtype)[1]


def stream(s: te.Schedule, stage: StageInfo) -> None:
    """It raises `ScheduleError` if the results so far cannot be repaired."""
    blocks, _ = s[stage.tensor].split(stage.reduce[0], _BLOCK)
    s.stream(stage.tensor, blocks)


def candidate(features: Features, row: Var) -> Candidate:
    return Candidate(Tile(row, _width(features)), in_blocks, cycles=features.stage.elements)


def in_blocks(nest: LoopNest) -> None:
    """A vector of rows goes through all blocks, and takes in each block's results as it comes."""
    order = nest.features.axes.index
    assert nest.tile.axis
    rows = [loop for loop in nest.axes if order(loop.origin) <= order(nest.tile.axis)]
    nest.arrange([*rows, *nest.steps], [loop for loop in nest.axes if loop not in rows])
    nest.shared, nest.vectors, nest.inner_site = rows, None, None


def inner_stages(
    s: te.Schedule, features: Features, row: Var, stages: Sequence[StageInfo]
) -> Iterator[tuple[StageInfo, Layout]]:
    """The stages of one block, each stored with the rows side by side."""
    rows, host = {features.stage: row}, s[features.stage.tensor]._op
    for stage in sorted(stages, key=lambda x: s[x.tensor]._stage.compute_with is None):
        state = s[stage.tensor]._stage
        if state.compute_with and state.compute_with.op is host:
            rows[stage] = (state.follows or {}).get(row, row)
        if stage.inlined or not (state.inlined or state.compute_at.op is host):
            continue
        reads = [(x, rows[r]) for r in stage.readers if r in rows for x in r.loads]
        places = [
            x.indices.index(v) for x, v in reads if x.buffer in stage.buffers and v in x.indices
        ]
        if places:
            rows[stage] = stage.axes[places[0]].span.var
            order = sorted(range(len(stage.axes)), key=places[0].__eq__)
            s[stage.tensor].reorder_storage(*(stage.axes[n] for n in order))
            yield stage, Layout(order, lanes=_width(features))
