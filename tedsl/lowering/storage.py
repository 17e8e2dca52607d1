"""Where a stage's elements are kept: the box allocated, sliding windows, folding and layout."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tedsl.arith import Facts, exact, simplify
from tedsl.ir import ZERO, Binary, Compare, Const, Expr, LoopKind, Select, Var, substitute
from tedsl.lowering.regions import Context, Reference, Span, covering, whole
from tedsl.schedule.loops import count
from tedsl.schedule.state import StageState


@dataclass(frozen=True)
class Layout:
    """Index `i` of axis `n` is kept at `i - spans[n].start`, or at `i % extent` if it is folded."""

    spans: tuple[Span, ...]
    stage: StageState
    folded: int | None = None

    @property
    def order(self) -> Sequence[int]:
        # The states of a scan share one order, but may differ in rank.
        given, rank = self.stage.storage_order or (), len(self.spans)
        return [*(n for n in given if n < rank), *range(len(given), rank)]

    @property
    def blocks(self) -> list[tuple[int, int]]:
        return [pair for pair in self.stage.storage_blocks.items() if pair[0] < len(self.spans)]

    def index(self, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
        kept = [
            index % span.extent if n == self.folded else index - span.start
            for n, (index, span) in enumerate(zip(indices, self.spans, strict=True))
        ]
        block: list[Expr] = []
        for n, length in self.blocks:
            block, kept[n] = [*block, kept[n] // length], kept[n] % length
        return (*block, *(kept[n] for n in self.order))

    def stored(self, reference: Reference) -> Reference:
        """An access to the tensor as one to its storage."""
        indices = (simplify(index, reference.facts) for index in self.index(reference.indices))
        return Reference(tuple(indices), reference.facts)

    def shape(self) -> tuple[Expr, ...]:
        """The sizes in storage order, after the number of blocks."""
        extents, blocks = [span.extent for span in self.spans], []
        for n, length in self.blocks:
            blocks.append(simplify((extents[n] + (length - 1)) // length))
            extents[n] = Const(length)
        sizes = [extents[n] for n in self.order]
        # An aligned axis pads the one after it.
        stride: Expr = Const(1)
        for position in range(len(sizes) - 1, 0, -1):
            if rule := self.stage.alignments.get(self.order[position - 1]):
                sizes[position] = _padded(sizes[position], stride, *rule)
            stride = simplify(stride * sizes[position])
        return (*blocks, *sizes)


def row_major(indices: Sequence[Expr], shape: Sequence[Expr]) -> Expr:
    """The position of an element in memory. Neighbours `f // n, f % n` count as one index, `f`."""
    axes: list[tuple[Expr, Expr]] = []
    for index, size in zip(indices, shape, strict=True):
        whole = index.a if isinstance(index, Binary) and index is index.a % size else None
        if axes and whole and axes[-1][0] is whole // size:
            index, size = whole, axes.pop()[1] * size
        axes.append((index, size))
    flat: Expr = ZERO
    for index, size in axes:
        flat = index if flat is ZERO else flat * size + index
    return flat


def _padded(size: Expr, stride: Expr, factor: int, offset: int) -> Expr:
    """The least size that makes `size * stride` equal `offset` modulo `factor`, if any does."""
    if not isinstance(stride, Const):
        return size
    wanted = next((n for n in range(factor) if n * stride.value % factor == offset), None)
    period = factor // math.gcd(stride.value, factor)
    return size if wanted is None else simplify(size + (Const(wanted) - size) % period)


def kept_across(
    stage: StageState, box: Sequence[Span], store: Context, compute: Context
) -> tuple[Layout, list[Expr]]:
    """The storage that holds `box` in each iteration of the loops between two points, and the
    conditions on the stage's axes that leave out what an earlier iteration has computed."""
    layout, axes = _swept(stage, box, store, compute), stage.definition.axes
    windows = _sliding_windows(box, store, compute) if stage.definition.kind == "compute" else []
    fresh: list[Expr] = [
        Compare("le", w.fresh, axes[w.axis].var - box[w.axis].start) for w in windows
    ]
    return _folded_window(layout, box, windows[-1], compute) if windows else layout, fresh


def _swept(stage: StageState, box: Sequence[Span], store: Context, compute: Context) -> Layout:
    stored = [
        covering([(span.start, compute.facts), (span.last, compute.facts)], store.facts, ZERO, size)
        for span, size in zip(box, stage.op.buffers[0].shape, strict=True)
    ]
    return Layout(tuple(stored), stage)


def resumed(
    stage: StageState,
    box: Sequence[Span],
    axis: int,
    reach: int | None,
    store: Context,
    compute: Context,
) -> tuple[Layout, Span] | None:
    """The storage of a recurrence that goes on, along `axis`, from where it stopped an iteration
    ago, and the part of that axis that is new. It reads at most `reach` steps back.

        for y in range(n):                      for y in range(n):
            for t in range(n):           ->         for t in range(0 if y == 0 else y, y + 1):
                total[t] = ...                          total[t % 2] = ...
    """
    read, size = box[axis], stage.op.buffers[0].shape[axis]
    prefix = [*box[:axis], Span(ZERO, read.last + 1, read.last), *box[axis + 1 :]]
    window = next((w for w in _sliding_windows(prefix, store, compute) if w.axis == axis), None)
    if window is None:
        return None
    new = Span(window.fresh, count(window.fresh, read.last + 1), read.last)
    layout = _swept(stage, [*box[:axis], whole(ZERO, size), *box[axis + 1 :]], store, compute)

    before = simplify(substitute(read.last, {window.loop: window.loop - 1}))
    forwards = compute.facts.nonnegative(exact(read.last) - exact(before))
    time = stage.definition.axes[axis].var
    in_order = stage.loops[0] is time and stage.kind(time) is LoopKind.SERIAL
    once = window.loop is list(compute.kinds)[-1]
    if forwards and in_order and once and reach is not None and isinstance(read.extent, Const):
        layout = _folded(layout, axis, max(read.extent.value, reach + 1))
    return layout, new


@dataclass(frozen=True)
class Window:
    """Along `loop`, only the part of `axis` from `fresh` on, counted from its start, is new."""

    loop: Var
    axis: int
    fresh: Expr


def _sliding_windows(box: Sequence[Span], store: Context, compute: Context) -> list[Window]:
    """The loops between two points along which a box slides, innermost first.

        for y in range(n):                      for y in range(n):
            for r in range(3):           ->         for r in range(0 if y == 0 else 2, 3):
                rows[y + r] = ...                       rows[(y + r) % 4] = ...

    It slides if it moves forwards along one axis only, and the iteration before has surely run.
    """
    facts, windows = compute.facts, list[Window]()
    between = [var for var in compute.kinds if var not in store.kinds]
    for depth, loop in reversed(list(enumerate(between))):
        moving = [n for n, s in enumerate(box) if loop in s.start.variables | s.last.variables]
        if len(moving) != 1 or any(window.axis == moving[0] for window in windows):
            continue
        span, before = box[moving[0]], {loop: loop - 1}
        advance = exact(span.start) - exact(simplify(substitute(span.start, before)))
        if facts.nonnegative(advance) and _always_follows(loop, between[depth + 1 :], facts):
            kept = simplify(substitute(span.last, before) + 1 - span.start)
            first = Compare("eq", loop, facts.loops[loop][0])
            windows.append(Window(loop, moving[0], Select(first, ZERO, kept)))
    return windows


def _always_follows(loop: Var, inner: list[Var], facts: Facts) -> bool:
    """Whether whatever runs in one iteration of `loop` also ran in the one before."""
    for end in (end for var in inner for end in facts.loops[var]):
        others = end.variables - facts.loops.keys()
        if end.reads or loop in end.variables or any(var.kind != "size" for var in others):
            return False
    for condition in facts.conditions:
        if loop in condition.variables:
            factor, rest = (exact(condition.b) - exact(condition.a)).collect(loop)
            tightens = condition.op in ("lt", "le") and facts.nonnegative(-factor)
            if not tightens or any(loop in a.variables for p in (factor, rest) for a in p.atoms()):
                return False
        elif any(var.kind == "index" and var not in facts.loops for var in condition.variables):
            return False
    return True


def _folded_window(layout: Layout, box: Sequence[Span], window: Window, compute: Context) -> Layout:
    """A layout that keeps only the rows of the outermost window, if that saves space."""
    span, loops = box[window.axis], list(compute.kinds)
    inner = loops[loops.index(window.loop) + 1 :]
    # Folding the contiguous axis would turn every vector access into a gather.
    in_vectors = window.axis == layout.order[-1] and LoopKind.VECTOR in layout.stage.kinds.values()
    moves_inside = not (span.start.variables | span.last.variables).isdisjoint(inner)
    if in_vectors or moves_inside or not isinstance(span.extent, Const):
        return layout
    return _folded(layout, window.axis, span.extent.value)


def _folded(layout: Layout, axis: int, live: int) -> Layout:
    rows, present = 1 << max(live - 1, 0).bit_length(), layout.spans[axis].extent
    if isinstance(present, Const) and present.value <= rows:
        return layout
    spans = list(layout.spans)
    spans[axis] = Span(ZERO, Const(rows), Const(rows - 1))
    return Layout(tuple(spans), layout.stage, axis)


def folded_history(layout: Layout, references: Sequence[Reference], time: Expr) -> Layout:
    """A layout without the steps of a scan or recurrence that nothing reads any more.

    `time` is the value of axis 0 in the outermost loop. All readers must want a recent step
    while it runs, or one of the last steps afterwards.
    """
    live = 1
    for reference in references:
        during = not time.variables.isdisjoint(reference.facts.loops)
        age = (exact(time if during else layout.spans[0].last) - exact(reference.indices[0])).value
        if age is None or age < 0:
            return layout
        live = max(live, age + 1)
    return _folded(layout, 0, live)
