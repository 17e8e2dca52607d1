"""`Match`, its clauses and their patterns, and the search for a case that they miss."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from tedsl.graph.errors import GraphError, TypeCheckError
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Expr, Var, as_expr, listed
from tedsl.graph.ir.types import DEEPEST_TYPE
from tedsl.ir import Recursive, unwind


class Pattern:
    """The shape of a value. `patterns` are those of its fields."""

    patterns: tuple[Pattern, ...] = ()
    depth = 0

    def _hold(self, patterns: Iterable[Pattern]) -> None:
        self.patterns = listed(patterns, Pattern, "the fields of a pattern")
        self.depth = 1 + max((pattern.depth for pattern in self.patterns), default=0)
        if self.depth > DEEPEST_TYPE:
            raise GraphError(f"a pattern is nested more than {DEEPEST_TYPE} deep")

    def walk(self) -> Iterator[Pattern]:
        """This pattern and those in it, from left to right."""
        yield self
        for pattern in self.patterns:
            yield from pattern.walk()

    def rebuilt(self, variables: Iterator[Var]) -> Pattern:
        """This pattern, binding the next of `variables` in place of each of its own."""
        return self


class PatternWildcard(Pattern):
    """Fits any value."""


class PatternVar(Pattern):
    """Fits any value, and names it."""

    def __init__(self, var: Var) -> None:
        (self.var,) = listed([var], Var, "what a pattern binds")

    def rebuilt(self, variables: Iterator[Var]) -> Pattern:
        return PatternVar(next(variables))


class PatternConstructor(Pattern):
    """Fits a value made by `constructor`, if its fields fit `patterns`."""

    def __init__(self, constructor: Constructor, patterns: Iterable[Pattern] | None = None) -> None:
        (self.constructor,) = listed([constructor], Constructor, "the head of a pattern")
        self._hold(patterns or ())
        if len(self.patterns) != len(constructor.inputs):
            raise TypeCheckError(
                f"{constructor.name} has {len(constructor.inputs)} fields, "
                f"but its pattern has {len(self.patterns)}"
            )

    def rebuilt(self, variables: Iterator[Var]) -> Pattern:
        return PatternConstructor(self.constructor, [p.rebuilt(variables) for p in self.patterns])


class PatternTuple(Pattern):
    """Fits a tuple whose fields fit `patterns`."""

    def __init__(self, patterns: Iterable[Pattern] | None = None) -> None:
        self._hold(patterns or ())

    def rebuilt(self, variables: Iterator[Var]) -> Pattern:
        return PatternTuple([pattern.rebuilt(variables) for pattern in self.patterns])


class Clause:
    """A case of a `Match`: `body`, with the variables of `pattern` bound."""

    def __init__(self, pattern: Pattern, body: object) -> None:
        (self.pattern,) = listed([pattern], Pattern, "the pattern of a clause")
        self.body = as_expr(body)
        self.variables = tuple(p.var for p in pattern.walk() if isinstance(p, PatternVar))
        if len(set(self.variables)) < len(self.variables):
            raise GraphError("a pattern binds one variable twice")

    def rebuilt(self, children: Iterator[Expr]) -> Clause:
        """A clause like this one, taking its variables and then its body from `children`."""
        return Clause(self.pattern.rebuilt(children), next(children))


_ANYTHING = PatternWildcard()


class Match(Expr):
    """The value of the first clause whose pattern fits `value`.

    A missing case is a type error or, with `complete=False`, an error when it is met.
    """

    __match_args__ = ("value", "clauses", "complete")

    def __init__(self, value: object, clauses: Iterable[Clause], complete: bool = True) -> None:
        self.value, self.complete = as_expr(value), bool(complete)
        self.clauses: tuple[Clause, ...] = listed(clauses, Clause, "the clauses of a match")
        self.children = (self.value, *(x for c in self.clauses for x in (*c.variables, c.body)))

    def with_children(self, children: Sequence[Expr]) -> Expr:
        rest = iter(children[1:])
        return Match(children[0], [clause.rebuilt(rest) for clause in self.clauses], self.complete)


def missing_case(patterns: Sequence[Pattern]) -> Pattern | None:
    """A pattern of values that fit none of these well-typed patterns, if there are any."""
    missing = unwind(_missing([(pattern,) for pattern in patterns], 1))
    return missing[0] if missing else None


def _is_open(pattern: Pattern) -> bool:
    return isinstance(pattern, PatternWildcard | PatternVar)


def _missing(rows: list[tuple[Any, ...]], width: int) -> Recursive[list[Pattern] | None]:
    """`width` values that fit no row. It splits on the first column, one constructor at a time."""
    if not rows:
        return [_ANYTHING] * width
    if any(all(map(_is_open, row)) for row in rows):
        return None
    first: Any = next((row[0] for row in rows if not _is_open(row[0])), None)
    if first is None:
        rest = yield _missing([row[1:] for row in rows], width - 1)
        return None if rest is None else [_ANYTHING, *rest]
    is_tuple = isinstance(first, PatternTuple)
    for head in [None] if is_tuple else first.constructor.data.constructors:
        count = len(first.patterns if head is None else head.inputs)
        opened = [
            (*([_ANYTHING] * count if _is_open(row[0]) else row[0].patterns), *row[1:])
            for row in rows
            if _is_open(row[0]) or head is None or row[0].constructor.name == head.name
        ]
        if (found := (yield _missing(opened, count + width - 1))) is not None:
            fields, rest = found[:count], found[count:]
            return [
                PatternTuple(fields) if head is None else PatternConstructor(head, fields),
                *rest,
            ]
    return None
