"""The normal form of int64 expressions: a sum of products of atoms.

An atom is whatever is not a sum or a product: a variable, a load, a quotient, a minimum. Sums and
products commute with int64 wrap-around, so the form is right even for data that overflows.
"""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterable, Mapping
from functools import reduce
from weakref import ref

from tedsl.ir import Binary, Cast, Const, DataSize, Expr, Node, Select, Unary, Var, dtypes, walk
from tedsl.ir.lifetimes import Memo

Monomial = tuple[Expr, ...]
Terms = frozenset[tuple[Monomial, int]]
Order = tuple[int, int, int]
MOST_TERMS = 64
_OPERATIONS, _RING = (Binary, Unary), frozenset(["add", "sub", "mul", "neg"])
_TYPICAL_INDEX = 2.0**30

# What has been worked out about a node, for as long as the node lives.
_orders: Memo[Node, Order] = Memo()
_polynomials: Memo[Node, Polynomial] = Memo()
_reaches: Memo[Node, tuple[float, float]] = Memo()


class Polynomial:
    """Integer coefficients by monomial. The constant term has the empty monomial."""

    __slots__ = ("_expr", "_is_exact", "terms", "value")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self.value = None if len(terms) > 1 else terms.get(()) if terms else 0
        """The value, if there is only a constant term."""
        self._expr: ref[Expr] | None = None
        self._is_exact = False

    @staticmethod
    def number(value: int) -> Polynomial:
        return Polynomial({(): value} if value else {})

    @staticmethod
    def atom(expr: Expr) -> Polynomial:
        return Polynomial({(expr,): 1})

    @property
    def constant(self) -> int:
        return self.terms.get((), 0)

    @property
    def key(self) -> Terms:
        return frozenset(self.terms.items())

    @property
    def lone_atom(self) -> Expr | None:
        """The atom, if that is all there is."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def is_moderate(self) -> bool:
        """Whether its terms can change sides in a comparison, and stay far from wrapping."""
        return magnitude(self) < 2**62

    def atoms(self) -> Iterable[Expr]:
        return {atom: None for monomial in self.terms for atom in monomial}

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self.__add__(other, -1)

    def __add__(self, other: Polynomial | int, sign: int = 1) -> Polynomial:
        terms = self.terms.copy()
        added = {(): other} if isinstance(other, int) else other.terms
        for monomial, coefficient in added.items():
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                terms.pop(monomial, None)
        return Polynomial(terms)

    def __neg__(self) -> Polynomial:
        return self * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        if not isinstance(other, int) and self.value is not None:
            return other * self.value
        if (scale := other if isinstance(other, int) else other.value) is not None:
            if scale == 1:
                return self
            return Polynomial({m: c * scale for m, c in self.terms.items()} if scale else {})
        assert isinstance(other, Polynomial)
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                product = tuple(sorted(left + right, key=order)) if left and right else left + right
                terms[product] = terms.get(product, 0) + a * b
        return Polynomial({m: c for m, c in terms.items() if c})

    def collect(self, atom: Expr) -> tuple[Polynomial, Polynomial]:
        """`(factor, rest)` such that this is `factor * atom + rest`."""
        factor, rest = {}, {}
        for monomial, coefficient in self.terms.items():
            if atom in monomial:
                at = monomial.index(atom)
                factor[monomial[:at] + monomial[at + 1 :]] = coefficient
            else:
                rest[monomial] = coefficient
        return Polynomial(factor), Polynomial(rest)

    def substituted(self, values: Mapping[Expr, Polynomial]) -> Polynomial:
        """This polynomial with some atoms replaced."""
        kept, total = {}, Polynomial({})
        for monomial, coefficient in self.terms.items():
            if values.keys().isdisjoint(monomial):
                kept[monomial] = coefficient
                continue
            term = Polynomial({tuple(x for x in monomial if x not in values): coefficient})
            for atom in monomial:
                term = combine("mul", term, values[atom]) if atom in values else term
            total = combine("add", total, term)
        return combine("add", Polynomial(kept), total)

    def exact(self) -> Polynomial:
        """This value as a polynomial that cannot overflow, if need be as one unknown atom."""
        if self._is_exact or (self.value is not None and abs(self.value) < 2**62):
            return self
        self._is_exact = bool(self.lone_atom) or magnitude(self) < 2**63
        return self if self._is_exact else Polynomial.atom(self.expr())

    def expr(self) -> Expr:
        """The expression as people write it: large strides first, the constant last."""
        if self._expr and (known := self._expr()):
            return known
        terms = [(m, wrapped(c)) for m, c in self.terms.items() if wrapped(c)]
        terms.sort(key=_place_in_sum)
        if len(terms) > 1 and terms[0][1] < 0 and not terms[-1][0] and terms[-1][1] > 0:
            terms.insert(0, terms.pop())
        total: Expr | None = None
        for monomial, coefficient in terms:
            subtract = total is not None and -(2**63) < coefficient < 0
            scale = -coefficient if subtract else coefficient
            factors = [*monomial, Const(scale)] if scale != 1 or not monomial else monomial
            term = reduce(Expr.__mul__, factors)
            total = term if total is None else total - term if subtract else total + term
        total = total or Const(0)
        self._expr = ref(total)
        # What `polynomial` would work out again, term by term.
        if 1 < len(terms) <= MOST_TERMS and not total.reads and ref(total) not in _polynomials:
            if not any(map(is_arithmetic, self.atoms())):
                _polynomials.put(total, Polynomial(dict(terms)))._expr = self._expr
        return total


def wrapped(value: int) -> int:
    """An integer as int64 arithmetic leaves it."""
    return (value + 2**63) % 2**64 - 2**63


def _place_in_sum(term: tuple[Monomial, int]) -> tuple[int | Order, ...]:
    monomial, coefficient = term
    group = 2 if not monomial else 1 if coefficient < 0 else 0
    return group, -len(monomial), -abs(coefficient), *map(order, monomial)


def nested_divisions(expr: Expr) -> int:
    """How many quotients and remainders lie one within another."""
    return order(expr)[2]


def order(expr: Expr) -> Order:
    """A sort key that is the same in every process, so that generated code is too."""
    if (known := _orders.get(ref(expr))) is None:
        for node in walk(expr, enter=lambda n: ref(n) not in _orders):
            keys = [_orders[ref(child)] for child in node.children]
            # Loop indices go before sizes, and within each kind the older variable goes first.
            age = node.serial + (node.kind == "size") * 2**60 if isinstance(node, Var) else -1
            words = [f for f in node.__dict__.values() if type(f) is str]
            value = node.value if isinstance(node, Const) else None
            digest = zlib.crc32(ascii((words, value, [key[1] for key in keys])).encode())
            divides = isinstance(node, Binary) and node.op in ("floordiv", "mod")
            divisions = divides + max([key[2] for key in keys], default=0)
            _orders.put(node, (max([age, *(key[0] for key in keys)]), digest, divisions))
    return known or _orders[ref(expr)]


def is_arithmetic(node: Node) -> bool:
    """Whether a node is an int64 sum, difference, product or negation."""
    return isinstance(node, _OPERATIONS) and node.op in _RING and node.dtype == dtypes.INDEX


def combine(op: str, a: Polynomial, b: Polynomial | None = None) -> Polynomial:
    """One arithmetic operation. A result with too many terms stays a single atom."""
    if b is None:
        return -a
    count = len(a.terms) * len(b.terms) if op == "mul" else len(a.terms) + len(b.terms)
    if count > MOST_TERMS or (op == "mul" and count and _degree(a) + _degree(b) > MOST_TERMS):
        return Polynomial.atom(Binary(op, a.expr(), b.expr()))
    return a * b if op == "mul" else a + b if op == "add" else a - b


def _degree(value: Polynomial) -> int:
    return max(map(len, value.terms))


def polynomial(expr: Expr) -> Polynomial:
    """An int64 expression in normal form, with its atoms left as they are."""
    if isinstance(expr, Const):
        return Polynomial.number(expr.value)
    if not is_arithmetic(expr):
        return Polynomial.atom(expr)
    if known := _polynomials.get(ref(expr)):
        return known
    found: dict[Node, Polynomial] = {}
    for node in walk(expr, enter=lambda n: is_arithmetic(n) and ref(n) not in _polynomials):
        assert isinstance(node, Binary | Unary)
        operands = [found.get(x) or polynomial(x) for x in node.children if isinstance(x, Expr)]
        found[node] = combine(node.op, *operands)
        # A value must not keep its key alive, as a recurrence's load or a lone atom could.
        if not node.reads and not found[node].lone_atom:
            _polynomials.put(node, found[node])
    return found.get(expr) or _polynomials[ref(expr)]


def exact(expr: Expr) -> Polynomial:
    """`polynomial`, in a form on which reasoning about whole numbers is sound."""
    if isinstance(expr, Const) and abs(expr.value) < 2**62:
        return Polynomial.number(expr.value)
    return polynomial(expr).exact()


def natural_range(atom: Expr) -> tuple[int, int] | None:
    """The lowest and highest value of an atom, where its kind alone says so."""
    match atom:
        case Cast(value) if not dtypes.is_float(value.dtype) and dtypes.itemsize(value.dtype) < 8:
            return _clamped_range(value)
        case Unary("bit_length" | "popcount"):
            return 0, 64
        case Binary("and", _, Const(mask)) | Binary("and", Const(mask), _) if mask >= 0:
            return 0, int(mask)
    return None


def _clamped_range(value: Expr, depth: int = 3) -> tuple[int, int]:
    """That of a narrow integer, which `min`, `max` or `&` may have brought within constants."""
    match value:
        case Const(number):
            return int(number), int(number)
        case Binary("and") if masked := natural_range(value):
            return masked
        case Binary("min" | "max" as op, a, b) if depth:
            ends = _clamped_range(a, depth - 1), _clamped_range(b, depth - 1)
            low, high = map(min if op == "min" else max, *ends)
            return low, high
    return dtypes.limits(value.dtype)


def magnitude(value: Polynomial) -> float:
    """An estimate of the largest absolute value; infinite if data can make it anything."""
    total = 0.0
    for monomial, coefficient in value.terms.items():
        term = float(min(abs(coefficient), 2**64))
        for atom in monomial:
            term *= max(1.0, *(_reaches.get(ref(atom)) or _reach(atom)))
        # A size times an index is checked not to overflow, but a size times data cannot be.
        scales_data = len(monomial) > 1 and any(map(_is_wide_data, monomial))
        total += math.inf if scales_data and any(map(_has_size, monomial)) else term
    return total


def _is_wide_data(atom: Expr) -> bool:
    return isinstance(atom, Cast) and dtypes.itemsize(atom.value.dtype) > 1


def _has_size(atom: Expr) -> bool:
    sized = not isinstance(atom, Cast) and any(var.kind == "size" for var in atom.variables)
    return sized or isinstance(atom, DataSize)


def is_unbounded(start: Expr, stop: Expr) -> bool:
    """Whether data can put a short loop anywhere in int64. One that starts low never gets far."""
    below, above = _reach(start)
    return below >= 2**62 or min(above, _reach(stop)[1]) >= 2**62


def _reach(expr: Expr) -> tuple[float, float]:
    """How far below and above zero an int64 expression can go."""
    if (known := _reaches.get(ref(expr))) is None:
        for node in walk(expr, enter=_lacks_reach):
            _reaches.put(node, _reach_from_operands(node))
    return known or _reaches[ref(expr)]


def _lacks_reach(node: Node) -> bool:
    return isinstance(node, Expr) and node.dtype == dtypes.INDEX and ref(node) not in _reaches


def _reach_from_operands(node: Node) -> tuple[float, float]:
    match node:
        case Const(value):
            return float(max(-value, 0)), float(max(value, 0))
        case Var(kind="size") | DataSize():
            return 0.0, 1.0
        case Var(kind="index", unbounded=False):
            return _TYPICAL_INDEX, _TYPICAL_INDEX
        case Cast(value) if not dtypes.is_float(value.dtype) and dtypes.itemsize(value.dtype) < 8:
            low, high = dtypes.limits(value.dtype)
            return float(-low), float(high)
        case Unary("bit_length" | "popcount"):
            return 0.0, 64.0
        case Unary("neg" | "abs", a) | Binary("floordiv", a, _) | Binary("mod", _, a):
            far = max(_reach(a))
        case Binary("add" | "sub", a, b):
            far = max(_reach(a)) + max(_reach(b))
        case Binary("mul", a, b):
            far = max(1.0, *_reach(a)) * max(1.0, *_reach(b))
        case Binary("min", a, b):
            return max(_reach(a)[0], _reach(b)[0]), min(_reach(a)[1], _reach(b)[1])
        case Binary("max", a, b):
            return min(_reach(a)[0], _reach(b)[0]), max(_reach(a)[1], _reach(b)[1])
        case Select(_, a, b):
            far = max(*_reach(a), *_reach(b))
        case _:
            far = math.inf
    return far, far
