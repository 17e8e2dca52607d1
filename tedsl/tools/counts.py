"""How often each statement of a program runs, worked out from its loops and conditions.

The loops are run in NumPy, all iterations at once. One whose variable decides no bound and no
branch only multiplies the counts, so that a matmul of 10**9 steps takes a few hundred points.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Generic, TypeAlias, TypeVar

import numpy as np

from tedsl import ir
from tedsl.ir import Expr, For, Node, Stmt, Store, Var, dtypes
from tedsl.ir.evaluate import UFUNCS

S = TypeVar("S", bound=Stmt, covariant=True)
Values: TypeAlias = Mapping[Var, np.ndarray | np.generic | int]
_MOST_POINTS = 1 << 16  # Past this, a sample stands for the rest.


def evaluate(expr: Expr, values: Values) -> np.ndarray | None:
    """The value of an expression at many points at once; None if it depends on data."""
    if expr.reads or not expr.variables <= values.keys():
        return None
    known: dict[Node, np.ndarray] = {}
    with np.errstate(all="ignore"):
        for node in ir.walk(expr):
            operands = [known[child] for child in node.children]
            match node:
                case ir.Const(value, dtype):
                    known[node] = np.asarray(value, dtype)
                case Var():
                    known[node] = np.asarray(values[node])
                case ir.Cast(_, dtype):
                    known[node] = operands[0].astype(dtype)
                case ir.Select():
                    known[node] = np.where(*operands)
                case ir.Binary("pow" as op) | ir.Unary(op) if op not in ("not", "neg"):
                    each = np.vectorize(lambda *x, op=op: UFUNCS[op](*map(np.asarray, x)))
                    known[node] = each(*operands)
                case ir.Binary(op) | ir.Compare(op) | ir.Unary(op):
                    known[node] = UFUNCS[op](*operands)
                case _:
                    return None
    return known[expr]


def integer(expr: Expr, sizes: Values) -> int:
    """The value of an expression of the sizes alone."""
    value = evaluate(expr, sizes)
    assert value is not None
    return int(value)


def elements(shape: Sequence[Expr], values: Values) -> float:
    """The most elements that a shape has; infinitely many if that depends on data."""
    sizes = [evaluate(size, values) for size in shape]
    return math.prod(math.inf if size is None else float(np.max(size)) for size in sizes)


@dataclass(frozen=True, eq=False)
class Visit(Generic[S]):
    """A statement in one place, which runs `runs` times in all, a vector's lanes counted singly."""

    stmt: S
    runs: float
    enclosing: tuple["Visit", ...]
    """The loops, branches and timers that hold it, outermost first."""
    values: Values
    trips: float = 1
    """For a loop, the mean number of iterations."""
    is_guess: bool = False
    """Whether data decides: a loop then has a guess for its length, and a branch is taken."""
    weights: np.ndarray = field(default_factory=lambda: np.ones(1))
    """How many runs each of the points in `values` stands for."""

    def share(self, condition: Expr) -> float:
        """The share of the runs in which a condition holds; all, if data decides."""
        holds = evaluate(condition, self.values)
        return 1.0 if holds is None else float(np.sum(holds * self.weights)) / self.runs

    @property
    def loops(self) -> list["Visit[For]"]:
        return [visit for visit in self.enclosing if isinstance(visit.stmt, For)]


@dataclass(frozen=True)
class _Points:
    """Iterations of the loops around a statement. Each stands for `weights` of them."""

    values: Values
    weights: np.ndarray
    enclosing: tuple[Visit, ...] = ()

    def chosen(self, index: np.ndarray) -> "_Points":
        values = {var: np.asarray(x)[index] if np.ndim(x) else x for var, x in self.values.items()}
        return _Points(values, self.weights[index], self.enclosing)

    def spread(self, var: Var, start: np.ndarray, trips: np.ndarray) -> "_Points":
        """A point for each iteration of a loop, or for a sample of them."""
        ends = np.cumsum(trips)
        total = int(ends[-1])
        if total <= _MOST_POINTS:
            picks = np.arange(total)
        else:
            picks = np.random.default_rng(0).integers(total, size=_MOST_POINTS)
        owner = np.searchsorted(ends, picks, side="right")
        inner = self.chosen(owner)
        values = {**inner.values, var: picks + (start + trips - ends)[owner]}
        return _Points(values, inner.weights * (total / max(len(picks), 1)), self.enclosing)


def execution_counts(
    body: Stmt, sizes: Values, ragged: int = 1, masks: bool = False
) -> list[Visit]:
    """A visit for each statement that runs, outer ones first.

    A reduction inside an expression is visited as loops around a store with no targets. A loop
    whose length is data runs `ragged` times. With `masks`, `Visit.share` knows each select's test.
    """
    deciding = _deciding_variables(body, masks)
    visits: list[Visit] = []
    pending: list[tuple[Stmt, _Points]] = [(body, _Points(sizes, np.ones(1)))]
    while pending:
        stmt, points = pending.pop()
        if not (runs := float(points.weights.sum())):
            continue
        visit = Visit(stmt, runs, points.enclosing, points.values, weights=points.weights)
        inner: list[tuple[Stmt, _Points]] = []
        match stmt:
            case For(var, start, stop, nested):
                first, last = evaluate(start, points.values), evaluate(stop, points.values)
                guess = first is None or last is None
                if first is None or last is None:
                    first, last = np.array(0), np.array(ragged)
                trips = np.broadcast_to(last - first, points.weights.shape).clip(0)
                visit = replace(visit, trips=float(points.weights @ trips) / runs, is_guess=guess)
                if var in deciding and not guess:
                    inner = [(nested, points.spread(var, first, trips))]
                else:
                    inner = [(nested, replace(points, weights=points.weights * trips))]
            case ir.If(condition, then, otherwise):
                if (taken := evaluate(condition, points.values)) is None:
                    visit, taken = replace(visit, is_guess=True), np.array(True)
                taken = np.broadcast_to(taken, points.weights.shape)
                inner = [(then, points.chosen(taken)), (otherwise, points.chosen(~taken))]
            case ir.Let(var, value, nested):
                bound = evaluate(value, points.values)
                values = points.values if bound is None else {**points.values, var: bound}
                inner = [(nested, replace(points, values=values))]
            case ir.CallIntrinsic():
                inner = [(stmt.described(written_out=True), points)]
            case Store():
                inner = [(each, points) for each in _inner_loops(stmt)]
            case _:
                inner = [(child, points) for child in stmt.children if isinstance(child, Stmt)]
        visits.append(visit)
        is_scope = isinstance(stmt, For | ir.If | ir.Timed)
        enclosing = (*points.enclosing, visit) if is_scope else points.enclosing
        pending += [(s, replace(p, enclosing=enclosing)) for s, p in inner[::-1]]
    return visits


def _deciding_variables(body: Stmt, masks: bool) -> set[Var]:
    found: set[Var] = set()
    for node in ir.walk(body, enter=lambda n: n.reads or isinstance(n, Stmt | ir.Range)):
        if isinstance(node, For | ir.Range | ir.If | ir.Let | ir.Allocate):
            parts = [child for child in node.children if isinstance(child, Expr)]
            found.update(*(part.variables for part in parts if part is not getattr(node, "var", 0)))
        elif isinstance(node, ir.Reduction):
            found.update(node.where.variables)
        elif isinstance(node, ir.Select) and not node.condition.reads:
            if masks or ir.find(ir.Reduction, node):
                found.update(node.condition.variables)
    return found


def loops_over(ranges: Sequence[ir.Range], stmt: Stmt) -> Stmt:
    for each in reversed(ranges):
        stmt = For(each.var, each.start, each.stop, stmt)
    return stmt


def reduction_step(reduction: ir.Reduction, stage: str = "") -> Store:
    return Store((), (*reduction.sources, *reduction.step), stage)


def _inner_loops(store: Store) -> Iterator[Stmt]:
    """The reductions in a store's formulas, each under the tests on indices that choose it."""
    contents, tests = contents_of(store), dict[Node, Expr]()
    for node in reversed(contents.nodes) if contents.reductions else ():
        own = tests.get(node, ir.TRUE)
        for n, child in enumerate(node.children):
            test = own
            if n and isinstance(node, ir.Select) and not node.condition.reads:
                test = ir.all_of(own, node.condition if n == 1 else ir.Unary("not", node.condition))
            tests[child] = test if tests.get(child, test) is test else ir.TRUE
    for each in contents.reductions:
        step = ir.If(each.where, reduction_step(each, store.stage))
        yield ir.If(tests.get(each, ir.TRUE), loops_over(each.ranges, step))


@dataclass(frozen=True)
class Contents:
    """What one run of a store evaluates, leaving out the insides of reductions."""

    values: tuple[Expr, ...]
    nodes: list[Node]
    reductions: list[ir.Reduction]
    accesses: list[ir.Load]
    flops: Counter[str]
    """By dtype. Any operation on floats counts as one, even `exp`."""
    integer_ops: int
    """Those on data. Arithmetic on indices is left out."""

    @property
    def operations(self) -> int:
        return self.flops.total() + self.integer_ops + len(self.accesses)


@lru_cache(maxsize=256)
def contents_of(store: Store) -> Contents:
    nodes = list(ir.walk(store, enter=lambda n: not isinstance(n, ir.Reduction | ir.Failure)))
    reductions = dict.fromkeys(n.reduction for n in nodes if isinstance(n, ir.Reduced))
    accesses = [node for node in nodes if isinstance(node, ir.Load)]
    on_values = ir.walk(*store.values, enter=lambda n: not isinstance(n, ir.Reduction | ir.Load))
    arithmetic = [n for n in on_values if isinstance(n, ir.Binary | ir.Compare | ir.Unary)]
    flops = Counter(n.a.dtype for n in arithmetic if dtypes.is_float(n.a.dtype))
    integer_ops = sum(dtypes.is_integer(n.a.dtype) and _is_data(n) for n in arithmetic)
    return Contents(store.values, nodes, list(reductions), accesses, flops, integer_ops)


def _is_data(node: Expr) -> bool:
    return node.reads or any(var.kind == "data" for var in node.variables)


def stores(visits: Iterable[Visit]) -> list[tuple[Visit[Store], Contents]]:
    return [(visit, contents_of(visit.stmt)) for visit in visits if isinstance(visit.stmt, Store)]


@dataclass
class Cost:
    """The arithmetic of some statements, and the memory that they must touch at the least."""

    flops: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    integer_ops: float = 0
    bytes: float = 0
    is_guess: bool = False

    def add(self, other: "Cost") -> None:
        for dtype, count in other.flops.items():
            self.flops[dtype] += count
        self.integer_ops += other.integer_ops
        self.bytes += other.bytes
        self.is_guess |= other.is_guess


def cost_of(visits: Sequence[Visit]) -> Cost:
    """The bytes are those of buffers from outside: the whole of each, unless less is accessed."""
    cost = Cost(is_guess=any(visit.is_guess for visit in visits))
    own = {visit.stmt.buffer for visit in visits if isinstance(visit.stmt, ir.Allocate)}
    touched: dict[ir.Buffer, tuple[float, Values]] = {}
    for visit, contents in stores(visits):
        for dtype, count in contents.flops.items():
            cost.flops[dtype] += count * visit.runs
        cost.integer_ops += contents.integer_ops * visit.runs
        for buffer in (load.buffer for load in contents.accesses if load.buffer not in own):
            touched[buffer] = touched.get(buffer, (0.0,))[0] + visit.runs, visit.values
    for buffer, (accesses, values) in touched.items():
        cost.bytes += min(accesses, elements(buffer.shape, values)) * dtypes.itemsize(buffer.dtype)
    return cost


def updates_itself(store: Store) -> bool:
    """Whether a store is a step of a reduction."""
    return not set(store.targets).isdisjoint(ir.loads(*store.values))
