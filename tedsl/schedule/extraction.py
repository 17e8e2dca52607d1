"""The steps that bring reductions into the open, where their loops can be scheduled."""

from collections.abc import Iterable, Sequence

from tedsl.analysis.dot_products import summed_factors
from tedsl.arith import Facts, simplify
from tedsl.arith.ranges import holds
from tedsl.ir import (
    FALSE,
    TRUE,
    ZERO,
    Checked,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Range,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    all_of,
    any_of,
    conjuncts,
    dtypes,
    rename_bound,
    replace_nodes,
    substitute,
    walk,
)
from tedsl.lang import Operation
from tedsl.lang.definition import accesses, in_bounds, main_reduction, outer_reductions
from tedsl.schedule.loops import count
from tedsl.schedule.new_stages import (
    check_is_compute,
    guarded,
    new_stage,
    with_new_stage,
    with_reduction,
)
from tedsl.schedule.state import RefusalError, StageState, State

Extracted = tuple[State, list[Operation]]


def is_size(expr: Expr) -> bool:
    """Whether the sizes alone decide it."""
    return not expr.reads and all(var.kind == "size" for var in expr.variables)


def is_rectangular(spans: Iterable[Range]) -> bool:
    return all(is_size(span.start) and is_size(span.stop) for span in spans)


def cannot_fail(root: Node, spans: Sequence[Range]) -> bool:
    """Whether all reads are seen to be in bounds at every point of these loops."""
    if any(isinstance(node, Checked) for node in walk(root, enter=lambda node: node.reads)):
        return False
    for access in accesses(root, lambda load: True):
        facts = Facts.of(spans)
        for condition in access.conditions:
            facts = facts.given(condition)
        if simplify(in_bounds(access.load), facts) is not TRUE:
            return False
    return True


def is_ever_run(spans: Iterable[Range]) -> Expr:
    """Whether none of these loops is empty."""
    return all_of(*(Compare("lt", span.start, span.stop) for span in spans))


def run_conditions(roots: Sequence[Node], start: Expr = TRUE) -> dict[Node, Expr]:
    """When each part that reads is evaluated, leaving out the insides of reductions.

    It is `FALSE` for a part that data decides about.
    """
    found: dict[Node, Expr] = dict.fromkeys(roots, start)
    parts = walk(*roots, enter=lambda node: node.reads and not isinstance(node, Reduction))
    for node in reversed(list(parts)):
        tests: list[Expr] = [TRUE] * len(node.children)
        if isinstance(node, Select | Checked):
            plain = not node.condition.reads
            taken, other = (node.condition, Unary("not", node.condition)) if plain else (FALSE,) * 2
            tests[1:] = (taken, other) if isinstance(node, Select) else (FALSE, taken)
        for child, test in zip(node.children, tests, strict=True):
            here = FALSE if FALSE in (found[node], test) else all_of(found[node], test)
            found[child] = _either(found.get(child, here), here)
    return found


def _either(one: Expr, other: Expr) -> Expr:
    if TRUE in (one, other) or FALSE in (one, other):
        return TRUE if TRUE in (one, other) else FALSE
    return one if one is other else any_of(one, other)


def extract_reductions(state: State, stage: StageState, conditional: bool) -> Extracted:
    """Give each reduction that always runs a stage of its own, over just the axes that it uses.

    With `conditional`, so are those that a condition on indices guards.
    """
    check_is_compute(stage)
    values = stage.definition.values
    found: dict[Reduction, Expr] = dict.fromkeys(outer_reductions(*values, conditional=False), TRUE)
    if conditional:
        when = run_conditions(values)
        found = {r: when[r] for r in outer_reductions(*values) if when[r] is not FALSE}
    return _extract(state, stage, found, stage.definition.axes)


def extract_inner_reductions(state: State, stage: StageState) -> Extracted:
    """The same for the reductions in the terms of the stage's own, whose axes they then get too.

    c[i] = sum(s[g] * sum(w[i, g, k]))   ->   t[i, g] = sum(w[i, g, k]); c[i] = sum(s[g] * t[i, g])
    """
    own = _own_reduction(stage)
    if not is_rectangular(own.ranges) or own.where.reads:
        raise RefusalError(
            f"the sizes alone do not decide which terms the {own.name} of {stage.name} has",
            "define the inner reduction as a tensor of its own",
        )
    when = run_conditions(own.sources, own.where)
    found = {r: when[r] for r in outer_reductions(*own.sources) if when[r] is not FALSE}
    return _extract(state, stage, found, (*stage.definition.axes, *own.ranges))


def _extract(
    state: State, stage: StageState, found: dict[Reduction, Expr], spans: Sequence[Range]
) -> Extracted:
    results: dict[Node, Node] = {}
    added = []
    for reduction, when in found.items():
        time = spans[:1] if stage.scan else ()
        used = [span for span in spans if span.var in reduction.variables or span in time]
        tests = conjuncts(when)
        others = {span.var for span in spans if span not in used}
        if not all(others.isdisjoint(x.variables) for x in tests):
            if cannot_fail(reduction, used):
                tests = [test for test in tests if others.isdisjoint(test.variables)]
            else:
                used = [s for s in spans if s in used or s.var in when.variables]
        # With another axis empty it never ran, and its reads need not be in bounds.
        runs = all_of(is_ever_run(span for span in spans if span not in used), *tests)
        if tests and _bounds_read(reduction):
            continue
        own = reduction.replace(where=simplify(guarded(runs, reduction.where)))
        axes, index, shifts = _from_zero(used, time)
        values = [Reduced(substitute(own, shifts), n) for n in range(len(own.state))]
        added.append(new_stage(f"{stage.name}.{reduction.name}", axes, values, stage.scan))
        for n, buffer in enumerate(added[-1].op.buffers):
            results[Reduced(reduction, n)] = Load(buffer, index)
    stage = with_reduction(state, stage, replace_nodes(stage.definition, results))
    for each in added:
        state, _ = with_new_stage(state, each, [stage])
    return state, [each.op for each in added]


def _bounds_read(reduction: Reduction) -> bool:
    """Bounds are read whatever `where` says."""
    return any(span.reads for span in reduction.ranges)


def _from_zero(
    spans: Sequence[Range], kept: Sequence[Range]
) -> tuple[list[Range], tuple[Expr, ...], dict[Var, Expr]]:
    """Loops as the axes of a tensor: those, the index of an element, and each loop's value."""
    moved = [span for span in spans if span.start is not ZERO and span not in kept]
    axes = [Range(s.var, ZERO, count(s.start, s.stop)) if s in moved else s for s in spans]
    index = tuple(span.var - span.start if span in moved else span.var for span in spans)
    return axes, index, {span.var: span.var + span.start for span in moved}


def _own_reduction(stage: StageState) -> Reduction:
    check_is_compute(stage)
    if (found := main_reduction(stage.definition)) is None:
        raise RefusalError(
            f"{stage.name} has no reduction of its own",
            "s.extract_reductions gives each of several a stage",
        )
    return found


def merged(outer: Reduction) -> Reduction | None:
    """A reduction whose terms are reductions of its own kind, as one over the axes of both."""
    match outer.sources:
        case (Reduced(inner), *_) if len(inner.operands) == len(outer.operands):
            pass
        case _:
            return None
    names = dict(zip((*inner.state, *inner.operands), (*outer.state, *outer.operands), strict=True))
    if any(old.dtype != new.dtype for old, new in names.items()):
        return None
    whole = outer.sources == tuple(Reduced(inner, n) for n in range(len(inner.state)))
    alike = (outer.step, outer.init) == (
        tuple(substitute(x, names) for x in inner.step),
        inner.init,
    )
    if not (whole and alike) or (outer.where is not TRUE and _bounds_read(inner)):
        return None
    where = guarded(outer.where, inner.where)
    return outer.replace(ranges=outer.ranges + inner.ranges, where=where, sources=inner.sources)


def merge_reductions(state: State, stage: StageState) -> State:
    """Make one reduction of nested ones of one kind.

    sum(sum(x[j, k] for k in ...) for j in ...)     ->      sum(x[j, k] for j in ... for k in ...)
    """
    own = _own_reduction(stage)
    if (whole := merged(own)) is None:
        raise RefusalError(
            f"the terms of {stage.name}'s {own.name} are not just another {own.name}",
            "s.extract_inner_reductions gives that one a stage",
        )
    while more := merged(whole):
        whole = more
    stage = with_reduction(state, stage, replace_nodes(stage.definition, {own: whole}))
    return state.with_stage(stage)


def offset_factor(state: State, stage: StageState, factor: int, offset: int) -> Extracted:
    """Add a constant to a factor of an integer sum, and subtract what that adds. Both may wrap.

    sum(x * y)      ->      sum((x + 128) * y) - 128 * sum(y)
    """
    own = _own_reduction(stage)
    factors = summed_factors(own)
    if not factors or not dtypes.is_integer(dtype := factors[0].dtype):
        raise RefusalError(f"the {own.name} of {stage.name} is no sum of products of integers")
    if not holds(dtype, (offset, offset)):
        raise RefusalError(f"{dtype} does not hold the offset {offset}")
    constant = Const(offset, dtype)
    x, y = (term + constant if n == factor else term for n, term in enumerate(factors))
    products = own.replace(sources=(x * y,))
    others = rename_bound(own.replace(sources=(factors[1 - factor],)))
    corrected = Reduced(products) - constant * Reduced(others)
    definition = replace_nodes(stage.definition, {Reduced(own): corrected})
    stage = with_reduction(state, stage, definition)
    return _extract(state, stage, {others: TRUE}, definition.axes)
