"""The operations of a formula: what each is, and which loops it must be repeated for."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from tedsl.analysis.footprints import Interval, typical_length
from tedsl.ir import (
    Binary,
    Cast,
    Compare,
    Expr,
    Load,
    Node,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    dtypes,
    walk,
)


class Operation(NamedTuple):
    """One step of arithmetic. `name` is a node's `op`, or else "compare", "select" or "cast"."""

    name: str
    dtype: str
    variables: frozenset[Var]
    """The loops whose values it depends on, those of reductions around it included."""


class Formula:
    """The distinct operations and loads of the expressions added to it.

    Arithmetic on indices is left out, since it goes into addresses and loop bounds.
    """

    def __init__(self, box: dict[Var, Interval]) -> None:
        self.box = box
        """The values of each loop, counted from 0. Those of reductions are added as they appear."""
        self.operations: list[Operation] = []
        self.loads: dict[Load, None] = {}
        self.reductions: list[Reduction] = []
        self.tests: list[Expr] = []
        """The conditions on indices that choose between formulas."""
        self._seen: set[Node] = set()
        self._carried: dict[Var, frozenset[Var]] = {}

    def loops_of(self, node: Node) -> frozenset[Var]:
        """The loops that a value depends on, directly or through the state of a reduction."""
        own = frozenset(var for var in node.variables if var in self.box)
        return own.union(*(self._carried.get(var, ()) for var in node.variables - own))

    def add(self, *roots: Node) -> list[Load]:
        """Count whatever is new in these expressions, and return the new loads."""
        nodes = list(walk(*roots, enter=lambda node: node not in self._seen))
        self._seen.update(nodes)
        for reduction in (node for node in reversed(nodes) if isinstance(node, Reduction)):
            self._enter(reduction)
        for node in nodes:
            if isinstance(node, Select) and not node.condition.reads:
                self.tests.append(node.condition)
            if name := name_of(node):
                dtype = widest_dtype(node)
                self.operations.append(Operation(name, dtype, self.loops_of(node)))
        loads = [node for node in nodes if isinstance(node, Load)]
        self.loads.update(dict.fromkeys(loads))
        return loads

    def _enter(self, reduction: Reduction) -> None:
        self.reductions.append(reduction)
        for span in reduction.ranges:
            self.box.setdefault(span.var, (0, typical_length(span, self.box) - 1))
        loops = self.loops_of(reduction).union(span.var for span in reduction.ranges)
        self._carried.update(dict.fromkeys((*reduction.state, *reduction.operands), loops))


def name_of(node: Node) -> str | None:
    """The name of the operation that a node stands for, unless it has no work of its own."""
    match node:
        case Binary(op) | Unary(op) if not _is_index(node):
            return op
        case Compare(_, a, b) if not (_is_index(a) and _is_index(b)):
            return "compare"
        case Select() if not _is_index(node):
            return "select"
        case Cast():
            return "cast"
    return None


def _is_index(node: Expr) -> bool:
    """Whether it is an integer or a condition that loops and sizes alone decide."""
    plain = node.dtype in (dtypes.INDEX, dtypes.BOOL) and not node.reads
    return plain and all(var.kind != "data" for var in node.variables)


def widest_dtype(node: Node) -> str:
    """The dtype that decides how many registers an operation fills."""
    parts = [x for x in (node, *node.children) if isinstance(x, Expr) and not _is_index(x)]
    return max((dtypes.computed_in(x.dtype) for x in parts), key=dtypes.itemsize, default="int32")


def longest_chain(
    roots: tuple[Expr, ...], starts: Callable[[Node], bool], latency: Callable[[str, str], float]
) -> float:
    """The time from the nodes that `starts` picks to the roots, given each operation's latency."""
    ready: dict[Node, float] = {}
    for node in walk(*roots):
        before = [ready[child] for child in _operands(node) if child in ready]
        if starts(node):
            ready[node] = 0
        elif before:
            name = "load" if isinstance(node, Load) else name_of(node)
            ready[node] = max(before) + (latency(name, widest_dtype(node)) if name else 0)
    return max((ready.get(root, 0) for root in roots), default=0)


def _operands(node: Node) -> Iterator[Node]:
    """A reduction is a chain of its own, which does not lengthen the one around it."""
    return iter(() if isinstance(node, Reduced) else node.children)
