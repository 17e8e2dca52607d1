"""Long float sums in blocks, whose totals are added up with their rounding errors kept.

for k in range(n):                      for block in range((n + 4095) // 4096):
    total += x[k]           ->              for k in ...: total += x[k]
                                            high, total = high + total, what that rounded away
                                        total += high
"""

import math
from collections.abc import Mapping, Sequence
from functools import reduce

from tedsl.arith import Facts, exact, highest, simplify
from tedsl.ir import (
    ONE,
    TRUE,
    ZERO,
    Binary,
    Cast,
    Compare,
    Const,
    Expr,
    LoopKind,
    Node,
    Range,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    dtypes,
    new_var,
    rewrite_reads,
    substitute,
)
from tedsl.ir.traverse import N
from tedsl.lang import Operation
from tedsl.lang.rounding import added_fields, rounds_its_steps
from tedsl.lowering.bounds import facts_at, inner_ranges
from tedsl.lowering.loops import STRIP, goes_by_strips
from tedsl.schedule.loops import count, whole_extents
from tedsl.schedule.placement import readers_of
from tedsl.schedule.reshape_loops import split
from tedsl.schedule.state import StageState, State, own_reduction


def split_long_sums(state: State) -> tuple[State, Mapping[Operation, Var]]:
    """The state with a loop over blocks in each reduction that needs one, and those loops."""
    asked = [stage for stage in state.stages.values() if stage.block_terms]
    for stage in (stage for stage in asked if stage.inlined):
        for reader, _ in readers_of(state, stage):
            limits = filter(None, (stage.block_terms, state.stages[reader.op].block_terms))
            state = state.with_stage(reader.but(block_terms=min(limits)))
    blocks = {}
    for op in list(state.stages) if asked else ():
        stage = state.stages[op]
        reduction = own_reduction(stage, stage.definition)
        if stage.block_terms and not stage.inlined and reduction and rounds_its_steps(reduction):
            state, loop = _with_blocks(state, stage, stage.block_terms)
            if loop:
                blocks[op] = loop
    return state, blocks


def _with_blocks(state: State, stage: StageState, terms: int) -> tuple[State, Var | None]:
    facts, op = Facts.of(stage.spans), stage.op
    if _overflowing([count(x.start, x.stop) for x in stage.reduce], terms, facts) is None:
        return state, None
    for loop in stage.reducing:
        if goes_by_strips(stage.kind(loop), whole_extents(stage)[loop]):
            state, _ = _split_in_group(state, op, loop, STRIP[stage.kind(loop)])

    stage = state.stages[op]
    extents, own = whole_extents(stage), stage.loops[state.shared_depth(stage) :]
    vectors = [x for x in stage.reducing if stage.kind(x) is LoopKind.VECTOR and x in own]
    lanes = [x for x in vectors if extents[x] is not ONE][-1:]
    whole = stage.loops[stage.loops.index(stage.tensorized[0]) :] if stage.tensorized else ()
    loops = [x for x in stage.reducing if x not in (*lanes, *whole) and not stage.kind(x).is_bound]
    match _overflowing([extents[x] for x in loops], terms, facts):
        case (position, 1):
            return state, loops[position]
        case (position, factor):
            return _split_in_group(state, op, loops[position], factor)
    return state, None


def _split_in_group(state: State, op: Operation, loop: Var, factor: int) -> tuple[State, Var]:
    """Split a loop in each stage that shares it, and give the outer one."""
    stage = state.stages[op]
    position = stage.loops.index(loop)
    for each in state.group(stage) if position < state.shared_depth(stage) else [stage]:
        each = state.stages[each.op]
        state = split(state, each, each.loops[position], factor, True)[0]
    return state, state.stages[op].loops[position]


def _overflowing(extents: Sequence[Expr], terms: int, facts: Facts) -> tuple[int, int] | None:
    """The innermost loop that may take a nest past `terms`, and how many of its iterations fit."""
    for position in reversed(range(len(extents))):
        bound = highest(exact(extents[position]), set(facts.loops), facts)
        most = bound.value if bound else None
        if most is None:
            return position, terms
        if most > terms:
            return position, math.ceil(most / math.ceil(most / terms))
        terms //= max(most, 1)
    return None


def exceeds(ranges: Sequence[Range], terms: int) -> Expr:
    """Whether the ranges have more points than that, asked in floats, which cannot wrap."""
    counts: list[Expr] = [Cast(count(span.start, span.stop), "float32") for span in ranges]
    return simplify(Compare("lt", Const(float(terms), "float32"), reduce(Expr.__mul__, counts)))


def is_plain_sum(reduction: Reduction) -> bool:
    fields = [n for n in added_fields(reduction) if dtypes.is_float(reduction.state[n].dtype)]
    return len(fields) == len(reduction.state)


def two_sum(high: Expr, total: Expr) -> tuple[Expr, Expr]:
    """`high + total`, and what rounding took from it (Kahan), or 0 if the sum is not finite."""
    error = total - (high + total - high)
    finite = Compare("lt", Unary("abs", error), Const(math.inf, error.dtype))
    return high + total, Select(finite, error, Const(0.0, error.dtype))


def block_inner_sums(root: N, terms: int, facts: Facts) -> N:
    """Put each long reduction that lies inside an expression in blocks."""
    ranges, blocked = inner_ranges(root), dict[Reduction, Reduction | None]()

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Reduced) or not rounds_its_steps(old := node.reduction):
            return None
        if old not in blocked:
            known = facts_at(old, facts, ranges)
            for span in old.ranges:
                known = known.inside(span.var, span.start, span.stop)
            found = _overflowing([count(x.start, x.stop) for x in old.ranges], terms, known)
            blocked[old] = _in_blocks(old, *found) if found else None
        if (new := blocked[old]) is None:
            return None
        result = Reduced(new, node.index)
        return result + Reduced(new, node.index + len(old.state)) if is_plain_sum(old) else result

    return rewrite_reads(root, rule)


def _in_blocks(reduction: Reduction, position: int, factor: int) -> Reduction:
    """A fold over the blocks. That of a plain sum has its rounding errors as further fields."""
    span, block = reduction.ranges[position], new_var("block")
    length = count(span.start, span.stop)
    start = span.start + block * factor
    part = Range(span.var, start, start + Binary("min", length - block * factor, Const(factor)))
    blocks = Range(block, ZERO, simplify((length - 1) // factor + 1))
    inner = reduction.replace(ranges=(part, *reduction.ranges[position + 1 :]))

    fields, init = range(len(reduction.state)), reduction.init
    state = [new_var("high", "data", var.dtype) for var in reduction.state]
    totals = [Reduced(inner, n) for n in fields]
    if is_plain_sum(reduction):
        errors = [new_var("error", "data", var.dtype) for var in state]
        sums = [two_sum(state[n], totals[n] + errors[n]) for n in fields]
        state, init = state + errors, init * 2
        step = [pair[side] for side in (0, 1) for pair in sums]
    else:
        values = dict(zip((*reduction.state, *reduction.operands), (*state, *totals), strict=True))
        step = [substitute(each, values) for each in reduction.step]
    outer = (*reduction.ranges[:position], blocks)
    return Reduction("fold", tuple(state), init, outer, TRUE, (), (), tuple(step))
