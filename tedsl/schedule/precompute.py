"""The step that gives one read a stage of its own, indexed as its reader goes through it."""

from collections.abc import Callable, Sequence

from tedsl.arith import Facts, exact, highest, lowest, simplify
from tedsl.ir import (
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Range,
    Reduction,
    Select,
    Var,
    dtypes,
    find,
    loads,
    new_var,
    replace_nodes,
    substitute,
    walk,
)
from tedsl.ir.traverse import N, replace_outermost
from tedsl.lang import Operation, const
from tedsl.lang.definition import accesses, buffers_read, domain
from tedsl.schedule.extraction import cannot_fail, is_ever_run, is_rectangular, is_size
from tedsl.schedule.loops import count
from tedsl.schedule.new_stages import new_stage, with_new_stage
from tedsl.schedule.state import RefusalError, StageState, State, producer


def reads_of(stage: StageState, buffer: Buffer) -> list[Load]:
    """A stage's distinct reads of a buffer, in the order of its formula."""
    return [load for load in loads(*stage.definition.values) if load.buffer is buffer]


def invariant_around(
    load: Load, roots: Sequence[Expr], fits: Callable[[Node], bool] = lambda _: True
) -> Expr:
    """The largest formula around a read that depends on no more loops than the read does."""
    own = set(_digits(load))

    def is_invariant(node: Node) -> bool:
        # A product that is rounded together with a sum cannot be stored on its own.
        is_value = isinstance(node, Expr) and getattr(node, "op", None) != "fused_mul"
        if not is_value or any(x.kind != "size" for x in node.variables - load.variables):
            return False
        # Of a flattened axis, the read may take only a part.
        return all(x in own or x.variables & own for x in _digits(node))

    found: list[Expr] = []

    def enter(node: Node) -> bool:
        if is_invariant(node) and isinstance(node, Expr) and not find(Reduction, node):
            if load not in loads(node):
                return False
            if fits(node):
                found.append(node)
                return False
        return node.reads

    list(walk(*roots, enter=enter))
    return found[0] if len(set(found)) == 1 else load


def precompute(
    state: State,
    stage: StageState,
    buffer: Buffer,
    occurrence: int,
    scope: str,
    whole: bool,
    windows: bool,
) -> tuple[State, Operation]:
    """Copy what one read takes into a tensor with an axis for each loop that it depends on.

    c[i, j] = sum(a[i, k] * b[k * n + j])    ->     t[k, j] = b[k * n + j]
                                                    c[i, j] = sum(a[i, k] * t[k, j])
    """
    found = reads_of(stage, buffer)
    if occurrence >= len(found):
        raise RefusalError(f"{stage.name} has {len(found)} different reads of {buffer.name}")
    read = found[occurrence]
    space = _Space(read, stage.spans)
    if windows:
        space.join_windows(read, stage)
    copied = invariant_around(read, stage.definition.values, space.holds) if whole else read
    for each in buffers_read(copied):
        source = state.stages.get(producer(each))
        if source and (source.scan or source.op in (stage.op, stage.scan)):
            raise RefusalError(f"{stage.name} reads {each.name} while it is still being computed")
    axes, value = list(space.places), space.formula(copied)
    if not cannot_fail(value, axes):
        exactly = space.is_exact and is_rectangular(stage.spans)
        if not (exactly and all(_is_always_read(stage, x) for x in loads(copied))):
            raise RefusalError(
                f"{copied} is read at only some points, and may be out of bounds at the others",
                "define the operand as a tensor of its own",
            )
        runs = is_ever_run(x for x in stage.spans if windows or x.var not in copied.variables)
        runs = simplify(runs, Facts.of(axes))
        value = value if runs is TRUE else Select(runs, value, const(0, copied.dtype).expr)
    copy = new_stage(f"{buffer.name}.{scope}", axes, [value], None)
    moved = {copied: Load(copy.op.buffers[0], tuple(map(simplify, space.places.values())))}
    reduce = tuple(replace_nodes(span, moved) for span in stage.reduce)
    changed = stage.but(definition=replace_nodes(stage.definition, moved), reduce=reduce)
    return with_new_stage(state, copy, [changed])


class _Space:
    """The axes of a copy."""

    def __init__(self, read: Load, spans: Sequence[Range]) -> None:
        self.places: dict[Range, Expr] = {}
        """For each, the reader's index along it."""
        self._values: dict[Expr, Expr] = {}
        for part, (start, stop) in _parts(read, spans).items():
            axis = Range(new_var(_name(part)), ZERO, count(start, stop))
            self.places[axis], self._values[part] = part - start, axis.var + start
        self.is_exact = all(isinstance(part, Var) for part in self._values)
        """Whether the reader takes every element, unless one of its loops is empty."""

    def formula(self, node: N) -> N:
        """A part of the reader's formula, in terms of the axes."""
        return simplify(replace_outermost(node, self._values))

    def holds(self, node: Node) -> bool:
        loops = {var for var in self.formula(node).variables if var.kind == "index"}
        return loops <= {axis.var for axis in self.places}

    def join_windows(self, read: Load, stage: StageState) -> None:
        """Make one axis of each two that count only as a sum, as in `x[2 * i + k]`."""
        spatial, before = [axis.var for axis in stage.definition.axes], len(self.places)

        def turn(axis: Range) -> tuple[int, bool]:
            """Steps come first, and then the reader's axes in their order."""
            place = simplify(self.places[axis])
            used = (n for n, var in enumerate(spatial) if var in place.variables)
            position = max(used, default=-1)
            return position, any(x.op == "mod" for x in find(Binary, place))

        self.places = {x: self.places[x] for x in sorted(self.places, key=turn)}
        for step in [axis for axis in self.places if turn(axis)[0] < 0]:
            for axis in [axis for axis in self.places if turn(axis)[0] >= 0]:
                if self._join(read, axis, step):
                    break
        if len(self.places) == before:
            raise RefusalError(f"{read} does not move with a sum of an axis and a reduction's step")

    def _join(self, read: Load, axis: Range, step: Range) -> bool:
        sums = (x for x in walk(self.formula(read)) if {axis.var, step.var} <= x.variables)
        first = next(sums, None)
        if not isinstance(first, Expr) or first.dtype != dtypes.INDEX:
            return False
        stride, sign = (exact(first).collect(x.var)[0].value or 0 for x in (axis, step))
        if stride < 1 or abs(sign) != 1:
            return False
        # A filter that is applied backwards has its last step at the start of the window.
        last, var = step.stop - 1, new_var(axis.var.name)
        offset = var - axis.var * stride
        tried = {step.var: offset if sign > 0 else last - offset}
        if axis.var in simplify(substitute(self.formula(read), tried)).variables:
            return False
        self._values = {part: substitute(x, tried) for part, x in self._values.items()}
        self.is_exact &= simplify(Compare("le", Const(stride), step.stop)) is TRUE or stride == 1
        within = self.places.pop(step)
        place = self.places[axis] * stride + (within if sign > 0 else last - within)
        joined = Range(var, ZERO, count(ZERO, simplify((axis.stop - 1) * stride + step.stop)))
        pairs = ((joined, place) if x is axis else (x, at) for x, at in self.places.items())
        self.places = dict(pairs)
        return True


def _name(part: Expr) -> str:
    return next(var.name for var in part.variables if var.kind == "index")


def _is_always_read(stage: StageState, load: Load) -> bool:
    known = {TRUE, *domain(stage.reduce)}
    ways = (x for value in stage.definition.values for x in accesses(value, lambda x: x is load))
    return any(known.issuperset(way.conditions) for way in ways)


def _is_digit(node: Node) -> bool:
    """Whether it is a loop's variable, or a part of one that `//` and `%` by sizes pick out."""
    while isinstance(node, Binary) and node.op in ("floordiv", "mod"):
        if not is_size(node.b):
            return False
        node = node.a
    return isinstance(node, Var) and node.kind == "index"


def _are_independent(digits: list[Expr]) -> bool:
    """Whether they are one digit of a loop, or just `i // n` and `i % n`."""
    match digits:
        case [Binary(one, Var() as a, size), Binary(other, b, same)]:
            return one != other and (a, size) == (b, same)
    return len(digits) == 1


def _digits(root: Node) -> list[Expr]:
    """The loops, and the parts of loops, that a formula depends on. First use first."""
    digits: dict[Expr, None] = {}

    def enter(node: Node) -> bool:
        if isinstance(node, Expr) and _is_digit(node):
            digits[node] = None
        return node not in digits

    list(walk(root, enter=enter))
    return list(digits)


def _parts(load: Expr, spans: Sequence[Range]) -> dict[Expr, tuple[Expr, Expr]]:
    """What a read takes of each loop, all of it or one digit, with its range."""
    digits = _digits(load)
    own, facts, parts = {span.var for span in spans}, Facts.of(spans), {}
    for digit in digits:
        (var,) = (var for var in digit.variables if var.kind == "index")
        part = digit if _are_independent([x for x in digits if var in x.variables]) else var
        low, high = (bound(exact(part), own, facts) for bound in (lowest, highest))
        ends = (low.expr(), (high + 1).expr()) if low is not None and high is not None else None
        if var not in own or not ends or not all(map(is_size, ends)):
            raise RefusalError(f"the sizes alone do not bound {var.name}, which {load} depends on")
        parts[part] = ends
    if any(var.kind == "data" for var in load.variables):
        raise RefusalError(f"{load} depends on a value that is not a loop's")
    return parts
