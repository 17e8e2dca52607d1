"""One form for every kind of computation: a loop nest that writes elements in order."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from operator import is_

from tedsl.errors import DefinitionError
from tedsl.ir import (
    TRUE,
    ZERO,
    Buffer,
    Checked,
    Compare,
    Expr,
    Load,
    Node,
    Range,
    Reduction,
    Select,
    Unary,
    all_of,
    any_of,
    new_var,
    walk,
    within,
)

_UNKNOWN = new_var("unknown", "data", "bool")  # Stands for any condition on data.
_MOST_WAYS = 64  # Nested selects can reach one node in exponentially many ways.


class Write(Node):
    """`if when: target = value`."""

    target: Load
    value: Expr
    when: Expr = TRUE


class Fill(Node):
    """`for axes: target = value`, to give a scatter or a scan its initial contents."""

    axes: tuple[Range, ...]
    target: Load
    value: Expr


class Definition(Node):
    """Do the `fills`, then for each point of `axes`, in row-major order, the `writes`.

    `kind` is "compute", "recurrence", "scatter" or "scan". A compute writes each element once
    and reads none of its own. With `commutes`, writes to one element may swap places.
    """

    kind: str
    axes: tuple[Range, ...]
    writes: tuple[Write, ...]
    fills: tuple[Fill, ...] = ()
    commutes: bool = False

    @property
    def outputs(self) -> tuple[Buffer, ...]:
        return tuple(write.target.buffer for write in self.writes)

    @property
    def values(self) -> tuple[Expr, ...]:
        return tuple(write.value for write in self.writes)

    def with_values(self, values: Iterable[Expr]) -> Definition:
        pairs = zip(self.writes, values, strict=True)
        return self.replace(writes=tuple(write.replace(value=value) for write, value in pairs))


def buffers_read(*roots: Node) -> list[Buffer]:
    """The buffers that the nodes load from, for their sizes too, in order of appearance."""
    return list(dict.fromkeys(n.buffer for n in walk(*roots) if isinstance(n, Load)))


def outer_reductions(*roots: Node, conditional: bool = True) -> list[Reduction]:
    """The reductions not inside another one; without `conditional`, only those that always run."""
    found: dict[Reduction, None] = {}
    pending, seen = list(roots[::-1]), set()
    while pending:
        node = pending.pop()
        if isinstance(node, Reduction):
            found[node] = None
        elif node.reads and node not in seen:
            seen.add(node)
            lazy = isinstance(node, Select | Checked) and not conditional
            pending += node.children[:1] if lazy else node.children[::-1]
    return list(found)


def main_reduction(definition: Definition) -> Reduction | None:
    """The reduction whose axes are loops of the stage: a compute's only one, if it always runs."""
    found = outer_reductions(*definition.values) if definition.kind == "compute" else []
    if len(found) == 1 and found[0].operands:
        return next(iter(outer_reductions(*definition.values, conditional=False)), None)
    return None


def recurrent_reduction(definition: Definition) -> Reduction | None:
    """The reduction of a recurrence that can have loops, as indices alone say where it runs.

    Of several, it is the one that depends on most axes, such as that off a diagonal.
    """
    axes = {axis.var for axis in definition.axes}

    def can_have_loops(reduction: Reduction) -> bool:
        tests = [test for way in ways_to(reduction, definition.values[0]) for test in way]
        if any(x.reads or any(v.kind != "size" for v in x.variables - axes) for x in tests):
            return False
        starts = (*reduction.ranges, *reduction.init)
        return bool(reduction.operands) and not (tests and any(x.reads for x in starts))

    found = outer_reductions(*definition.values) if definition.kind == "recurrence" else []
    return max(filter(can_have_loops, found), key=lambda x: len(x.variables), default=None)


def ways_to(node: Node, root: Node) -> list[tuple[Expr, ...]]:
    """The conditions under which a node that reads is evaluated, for each way to reach it."""
    return [known for _, known in _reached(root, partial(is_, node), ())]


@dataclass(frozen=True)
class Access:
    """A load, with the conditions under which it runs, those of enclosing reductions included."""

    load: Load
    conditions: tuple[Expr, ...]


def domain(ranges: tuple[Range, ...]) -> tuple[Expr, ...]:
    """The conditions for a point to lie in the ranges."""
    return tuple(within(r.var, r.start, r.stop) for r in ranges)


def accesses(
    root: Node, wanted: Callable[[Load], bool], conditions: tuple[Expr, ...] = ()
) -> Iterator[Access]:
    """Each `wanted` load under `root`, once for each way to reach it."""
    for load, known in _reached(root, lambda x: isinstance(x, Load) and wanted(x), conditions):
        assert isinstance(load, Load)
        yield Access(load, known)


def _reached(
    root: Node, wanted: Callable[[Node], bool], conditions: tuple[Expr, ...]
) -> Iterator[tuple[Node, tuple[Expr, ...]]]:
    relevant: set[Node] = set()
    for node in walk(root, enter=lambda n: n.reads):
        if wanted(node) or relevant.intersection(node.children):
            relevant.add(node)
    pending: list[tuple[Node, tuple[Expr, ...]]] = [(root, conditions)]
    ways: dict[Node, set[tuple[Expr, ...]]] = {node: set() for node in relevant}
    while pending:
        node, known = pending.pop()
        if node in relevant and len(ways[node]) >= _MOST_WAYS:
            known = (*conditions, _UNKNOWN)
        if node not in relevant or known in ways[node]:
            continue
        ways[node].add(known)
        if wanted(node):
            yield node, known
        for child, extra in reversed(_guarded_children(node)):
            pending.append((child, known + tuple(c for c in extra if c not in known)))


def _guarded_children(node: Node) -> list[tuple[Node, tuple[Expr, ...]]]:
    """The children of a node, each with what is known to hold when it is evaluated."""
    match node:
        case Select(condition, a, b) if compares_indices(condition):
            return [(condition, ()), (a, (condition,)), (b, (Unary("not", condition),))]
        case Select(condition, a, b):
            return [(condition, ()), (a, (_UNKNOWN,)), (b, (_UNKNOWN,))]
        case Checked(condition, failure, value):
            return [(condition, ()), (failure, (_UNKNOWN,)), (value, (condition,))]
        case Write(target, value, when):
            return [(when, ()), (target, (when,)), (value, (when,))]
        case Reduction(init=init, ranges=ranges, where=where, until=until):
            # A fold that can stop may never reach a point.
            inside, reached = domain(ranges), (_UNKNOWN,) * len(until)
            going = (Unary("not", stop) for stop in until if compares_indices(stop))
            stepping = (*inside, *reached, where, *going)
            return [
                *((value, ()) for value in init),
                *((each, (*inside[:n], *reached[:n])) for n, each in enumerate(ranges)),
                (where, (*inside, *reached)),
                *((stop, (*inside, *reached, where)) for stop in until),
                *((value, stepping) for value in (*node.sources, *node.step)),
            ]
    return [(child, ()) for child in node.children]


def compares_indices(condition: Expr) -> bool:
    """Whether a condition compares int64s, the only kind that can keep a read in bounds."""
    tests = walk(condition, enter=lambda n: isinstance(n, Expr) and n.dtype == "bool")
    return any(isinstance(test, Compare) and test.a.dtype == "int64" for test in tests)


def earlier(first: tuple[Expr, ...], second: tuple[Expr, ...]) -> Expr:
    """Whether `first` comes before `second` in row-major order."""
    pairs = list(zip(first, second, strict=True))
    return any_of(
        *(all_of(same(first[:n], second[:n]), Compare("lt", *pair)) for n, pair in enumerate(pairs))
    )


def same(first: tuple[Expr, ...], second: tuple[Expr, ...]) -> Expr:
    """Whether two index tuples are equal."""
    return all_of(*(Compare("eq", a, b) for a, b in zip(first, second, strict=True)))


def in_bounds(load: Load) -> Expr:
    """Whether a load lies inside its buffer."""
    sizes = zip(load.indices, load.buffer.shape, strict=True)
    return all_of(*(within(index, ZERO, size) for index, size in sizes))


def check_fixed(expr: Expr, role: str) -> None:
    """Refuse an expression that changes during a call."""
    if loops := sorted(v.name for v in expr.variables if v.kind == "index"):
        raise DefinitionError(f"{role} cannot depend on a loop index, but `{expr}` uses {loops[0]}")
