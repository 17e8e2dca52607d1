"""Conditions on indices as a system of linear constraints, in isl's notation.

Every dimension gets a name of ours, and a quotient or minimum gets a dimension of its own with
constraints that define it. The text therefore holds no user's name and no operator whose
precedence differs from Python's.
"""

from tedsl.arith import Facts, Polynomial, exact
from tedsl.arith.polynomial import natural_range
from tedsl.ir import (
    Binary,
    Compare,
    Const,
    DataSize,
    Expr,
    Recursive,
    Select,
    Unary,
    Var,
    dtypes,
    find,
    unwind,
)

_RELATIONS = {"lt": "<", "le": "<=", "eq": "=", "ne": "!="}
_OPPOSITES = {"lt": ">=", "le": ">", "eq": "!=", "ne": "="}
_LARGEST = 2_000
_MOST_CHOICES = 6  # Selects on data, each of which may double the number of pieces of a set.


class TooLargeError(Exception):
    """The question is beyond the solver's budget."""


def _is_nested_size(choice: Select) -> bool:
    by_sizes = not choice.reads and all(var.kind == "size" for var in choice.variables)
    return by_sizes and len(find(Select, choice)) > 1


class System:
    """A translation in progress. What is not linear becomes an unknown, and clears `exact`."""

    def __init__(self) -> None:
        self.names: dict[Expr, str] = {}
        self.definitions: list[str] = []
        self.exact = True
        self.free_sizes: set[Expr] = set()
        """Nested choices between sizes, as of broadcasting, which stand as sizes of their own."""
        self._size = self._choices = 0

    def formula(self, condition: Expr) -> str:
        return unwind(self._formula(condition, True))

    def linear(self, value: Expr) -> str:
        return unwind(self._linear(exact(value)))

    def _formula(self, condition: Expr, holds: bool) -> Recursive[str]:
        self._size += 1
        if self._size > _LARGEST:
            raise TooLargeError
        match condition:
            case Const(value):
                return "0 = 0" if value == holds else "0 = 1"
            case Unary("not", a):
                return (yield self._formula(a, not holds))
            case Binary("and" | "or" as op, a, b):
                word = "and" if (op == "and") == holds else "or"
                left, right = (yield self._formula(a, holds)), (yield self._formula(b, holds))
                return f"(({left}) {word} ({right}))"
            case Compare(op, a, b) if a.dtype == dtypes.INDEX:
                difference = yield self._linear(exact(a) - exact(b))
                return f"{difference} {(_RELATIONS if holds else _OPPOSITES)[op]} 0"
        self.exact = False
        return "0 = 0"

    def _linear(self, value: Polynomial) -> Recursive[str]:
        text = str(value.constant)
        for monomial, coefficient in value.terms.items():
            if monomial:
                atom = Polynomial({monomial: 1}).expr()
                name = self.names.get(atom) or (yield self._dimension(atom))
                text += f" {'-' if coefficient < 0 else '+'} {abs(coefficient)}*{name}"
        return text

    def _dimension(self, atom: Expr) -> Recursive[str]:
        name = self.names[atom] = f"d{len(self.names)}"
        definition = yield self._define(atom, name)
        if definition:
            self.definitions.append(f"({definition})")
        return name

    def _define(self, atom: Expr, name: str) -> Recursive[str | None]:
        match atom:
            case Var(kind="index"):
                return None
            case Var(kind="size") | DataSize():
                return f"{name} >= 0"
            case Binary("floordiv", a, Const(divisor)) if divisor > 0:
                top = yield self._linear(exact(a))
                return f"{divisor}*{name} <= {top} and {top} < {divisor}*{name} + {divisor}"
            case Binary("mod", a, Const(divisor)) if divisor > 0:
                rest = exact(a) - Polynomial.atom(a // divisor) * divisor
                return f"{name} = {(yield self._linear(rest))}"
            case Binary("min" | "max" as op, a, b):
                first = Compare("le", a, b) if op == "min" else Compare("le", b, a)
                return (yield self._define(Select(first, a, b), name))
            case Select() if _is_nested_size(atom):
                self.free_sizes.add(atom)
                return f"{name} >= 0" if Facts().nonnegative(exact(atom)) else None
            case Select(condition, a, b):
                self._choices += condition.reads
                if self._choices > _MOST_CHOICES:
                    raise TooLargeError
                cases = []
                for holds, value in ((True, a), (False, b)):
                    test = yield self._formula(condition, holds)
                    cases.append(f"(({test}) and {name} = {(yield self._linear(exact(value)))})")
                return " or ".join(cases)
        # A function of sizes alone is as good as a size, except in a witness.
        self.exact = False
        if isinstance(atom, Binary) and atom.op == "mod":
            divisor = yield self._linear(exact(atom.b))
            return f"{divisor} <= 0 or ({name} >= 0 and {name} < {divisor})"
        known = natural_range(atom)
        return f"{known[0]} <= {name} <= {known[1]}" if known else None
