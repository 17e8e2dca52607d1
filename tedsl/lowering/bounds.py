"""Proofs that reads and writes stay inside their tensors, and checks where there is no proof."""

from collections.abc import Sequence
from typing import cast

from tedsl import poly
from tedsl.arith import Facts, simplify
from tedsl.errors import BoundsError
from tedsl.ir import (
    FALSE,
    TRUE,
    Check,
    Checked,
    Expr,
    Failure,
    Load,
    Node,
    Range,
    Recursive,
    Select,
    Unary,
    find,
    loads,
    unwind,
)
from tedsl.lang.definition import Definition, Write, accesses, domain, in_bounds
from tedsl.lang.ordered import element_text


def facts_at(node: Node, facts: Facts, ranges: Sequence[Range]) -> Facts:
    """`facts`, inside those reductions' `ranges` (innermost first) that `node` depends on."""
    needed, chosen = set(node.variables), []
    for span in ranges:
        if span.var in needed and span.var not in facts.loops:
            needed |= span.variables
            chosen.append(span)
    for span in reversed(chosen):
        facts = facts.inside(span.var, span.start, span.stop)
    return facts


def inner_ranges(*roots: Node) -> list[Range]:
    """The ranges of the reductions under `roots`, each before any whose axis its bounds use."""
    ranges = {span.var: span for span in find(Range, *roots)}
    return sorted(ranges.values(), key=lambda span: -span.var.serial)


class BoundsProver:
    """Settles each access in one of four ways.

    Safe: nothing is added. Never safe: an error now. Safe for some sizes: a check of the sizes,
    collected in `checks`. Otherwise, as when an index is data: a check at the access itself.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.checks: list[Check] = []

    def definition(self, definition: Definition) -> Definition:
        writes = tuple(self._write(write, definition.axes) for write in definition.writes)
        fills = tuple(f.replace(value=self.expr(f.value, f.axes)) for f in definition.fills)
        return definition.replace(writes=writes, fills=fills)

    def expr(self, expr: Expr, axes: tuple[Range, ...] = ()) -> Expr:
        return _guarded(expr, self._unproved(expr, axes))

    def _write(self, write: Write, axes: tuple[Range, ...]) -> Write:
        unproved = self._unproved(write, axes)
        check = unproved.pop(write.target, None)
        when, value = (_guarded(part, unproved) for part in (write.when, write.value))
        target = write.target.map_children(lambda index: _guarded(index, unproved))
        if check:
            passed = _guarded(Checked(check.condition, check.failure, TRUE), unproved)
            when = passed if when is TRUE else Select(when, passed, FALSE)
        return Write(target, value, when)

    def _unproved(self, root: Node, axes: tuple[Range, ...]) -> dict[Node, Check]:
        facts, ranges = Facts.of(axes), inner_ranges(root)
        doubts = {x: simplify(in_bounds(x), facts_at(x, facts, ranges)) for x in loads(root)}
        unproved: dict[Node, Check] = {}
        for access in accesses(root, lambda load: doubts[load] is not TRUE, domain(axes)):
            load = access.load
            if load in unproved:
                continue
            known = facts_at(load, facts, ranges)
            for condition in access.conditions[len(axes) :]:
                known = known.given(condition)
            if simplify(doubts[load], known) is TRUE:
                continue
            outside = [*access.conditions, Unary("not", doubts[load])]
            sizes = poly.sizes_where_possible(outside)
            if sizes is TRUE:
                raise BoundsError(self._counter_example(load, outside))
            if sizes is None:
                message = (*element_text(load), " is out of bounds", *self._context(load))
                unproved[load] = Check(doubts[load], Failure("BoundsError", message))
            elif sizes is not FALSE:
                message = (f"{_short(load)} goes out of bounds", *self._context(load))
                fits = simplify(Unary("not", sizes))
                self.checks.append(Check(fits, Failure("BoundsError", message)))
        return unproved

    def _context(self, load: Load) -> list[str | Expr]:
        shape = [part for size in load.buffer.shape for part in (", ", size)][1:]
        end = ",)" if len(shape) == 1 else ")"
        return [f" in {self.name}: {load.buffer.name} has shape (", *shape, end]

    def _counter_example(self, load: Load, outside: list[Expr]) -> str:
        used = sorted((v for v in load.variables if v.kind == "index"), key=lambda v: v.serial)
        witness = poly.find_witness(outside, [*used, *load.indices])
        text = f"{_short(load)} goes out of bounds{''.join(map(str, self._context(load)))}"
        if not witness or not witness.values or not used:
            return text
        at = ", ".join(f"{var.name}={witness.values[var]}" for var in used)
        element = ", ".join(str(witness.values[index]) for index in load.indices)
        return f"{text}, and at {at} this is {load.buffer.name}[{element}]"


def _short(load: Load) -> str:
    return f"{load.buffer.name}[{', '.join(map(repr, load.indices))[:200]}]"


def _guarded(expr: Expr, unproved: dict[Node, Check]) -> Expr:
    """Wrap each unproved load in its check, inner ones first."""
    if not unproved:
        return expr
    done: dict[Node, Node] = {}

    def rebuilt(node: Node) -> Recursive[Node]:
        if node.reads and node not in done:
            check = unproved.get(node)
            for child in (*node.children, *(check.children if check else ())):
                yield rebuilt(child)
            new = node.map_children(lambda child: done.get(child, child))
            if check and isinstance(new, Expr):
                check = check.map_children(lambda child: done.get(child, child))
                new = Checked(check.condition, check.failure, new)
            done[node] = new
        return done.get(node, node)

    return cast(Expr, unwind(rebuilt(expr)))
