"""Users' sympy expressions as sizes, and sizes as sympy expressions."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from tedsl.arith.polynomial import MOST_TERMS
from tedsl.errors import DTypeError
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    Load,
    Node,
    Range,
    Select,
    Unary,
    Var,
    dtypes,
    new_var,
    substitute,
    walk,
)

if TYPE_CHECKING:
    import sympy

_MOST_POINTS = 4096  # At which a fraction is tried, to see that it is always whole.

_sizes: WeakValueDictionary[sympy.Symbol, Var] = WeakValueDictionary()


def is_sympy(item: object) -> bool:
    """Whether it is a sympy expression. Nothing is one before sympy has been imported."""
    return "sympy" in sys.modules and isinstance(item, sys.modules["sympy"].Basic)


def from_sympy(value: sympy.Basic) -> Expr:
    """An expression of integer symbols as a size. Equal symbols are one variable."""
    import sympy

    match value:
        case sympy.Integer() if abs(value) < 2**63:
            return Const(int(value))
        case sympy.Symbol() if value.is_integer and not value.is_negative:
            return _sizes.setdefault(value, new_var(value.name, "size"))
        case sympy.Symbol():
            raise DTypeError(
                f"the symbol {value} may not be a whole number of at least 0, so it is no size; "
                f"make it with sympy.Symbol({value.name!r}, integer=True, nonnegative=True)"
            )
        case sympy.floor() | sympy.ceiling():
            top, bottom = map(from_sympy, value.args[0].as_numer_denom())
            return top // bottom if isinstance(value, sympy.floor) else _ceiling(top, bottom)
        case sympy.Mod():
            return from_sympy(value.args[0]) % from_sympy(value.args[1])
        case sympy.Min() | sympy.Max():
            op = "min" if isinstance(value, sympy.Min) else "max"
            return reduce(partial(Binary, op), map(from_sympy, value.args))
        case sympy.Add() | sympy.Mul() if (fraction := value.as_numer_denom())[1] != 1:
            if _is_whole(*fraction):
                return from_sympy(fraction[0]) // from_sympy(fraction[1])
        case sympy.Add() | sympy.Mul():
            op = "add" if isinstance(value, sympy.Add) else "mul"
            return reduce(partial(Binary, op), map(from_sympy, value.args))
        case sympy.Pow() if value.exp.is_Integer and 0 <= value.exp <= MOST_TERMS:
            return reduce(Expr.__mul__, [from_sympy(value.base)] * int(value.exp) or [ONE])
    raise DTypeError(
        f"`{value}` is no size: a size is made of integer symbols with +, -, *, whole powers, "
        "floor, ceiling, Mod, Min and Max, and a fraction is written with //"
    )


def _ceiling(top: Expr, bottom: Expr) -> Expr:
    if isinstance(bottom, Const) and bottom.value > 0:
        return (top + (bottom.value - 1)) // bottom
    return ZERO - (ZERO - top) // bottom


def _is_whole(top: sympy.Expr, bottom: sympy.Expr) -> bool:
    """A polynomial such as `n * (n + 1) / 2` is always whole if it is at its first few points."""
    symbols = list(top.free_symbols)
    if not (symbols and bottom.is_Integer and top.is_polynomial(*symbols)):
        return False
    poly = top.as_poly(*symbols)
    grid = itertools.product(*(range(degree + 1) for degree in poly.degree_list()))
    points = list(itertools.islice(grid, _MOST_POINTS))
    return len(points) < _MOST_POINTS and all(poly(*point) % bottom == 0 for point in points)


def to_sympy(size: Expr, among: Iterable[Var] = ()) -> sympy.Expr:
    """A size as a sympy expression, whose symbols stand for its variables from then on.

    Variables of one name get different symbols, and are numbered together with those `among`.
    """
    import sympy

    symbols: dict[Node, sympy.Basic] = {}
    for var in sorted({*size.variables, *among}, key=lambda var: var.serial):
        names = itertools.chain([var.name], (f"{var.name}_{n}" for n in itertools.count(2)))
        choices = (sympy.Symbol(name, integer=True, nonnegative=True) for name in names)
        symbols[var] = next(symbol for symbol in choices if symbol not in symbols.values())
    done = dict(symbols)
    for node in walk(size):
        if isinstance(node, Var) and node.kind == "size":
            _sizes[symbols[node]] = node
        elif (value := _translated(node, [done[child] for child in node.children])) is not None:
            done[node] = value
        else:
            raise DTypeError(f"`{size}` has no form in sympy, since `{node}` is no size")
    return done[size]


def weighted_points(nests: Sequence[tuple[int, Sequence[Range]]]) -> sympy.Expr:
    """The sum, over loop nests, of a weight times the number of iterations.

    Where data decides the length of a loop `k`, its mean is the symbol `k_length`.
    """
    import sympy

    spans = [span for _, ranges in nests for span in ranges]
    known = [x for x in spans if not any(_is_unknown(bound) for bound in (x.start, x.stop))]
    loops: dict[Var, Expr] = {x.var: new_var(x.var.name, "size") for x in spans}
    bounds = {x: substitute(x, loops) for span in known for x in (span.var, span.start, span.stop)}
    variables = {var for bound in bounds.values() for var in bound.variables}
    total = sympy.Integer(0)
    for weight, ranges in nests:
        count = sympy.Integer(weight)
        for span in reversed(ranges):
            if span not in known:
                count *= sympy.Symbol(f"{span.var.name}_length", nonnegative=True)
                continue
            var, start, stop = (
                to_sympy(bounds[x], variables) for x in (span.var, span.start, span.stop)
            )
            if not count.has(var):
                count *= stop - start
            else:
                add_up = sympy.summation if count.is_polynomial(var) else sympy.Sum
                count = add_up(count, (var, start, stop - 1))
        total += count
    return sympy.expand(total)


def _is_unknown(bound: Expr) -> bool:
    return any(
        isinstance(node, Load) or (isinstance(node, Var) and node.kind == "data")
        for node in walk(bound)
    )


def _translated(node: Node, args: list[sympy.Basic]) -> sympy.Basic | None:
    """Rounding is left as it is written, since sympy's rules for it can give wrong integers."""
    import sympy

    match node:
        case Const(value, dtypes.INDEX | dtypes.BOOL):
            return sympy.sympify(value)
        case Binary("and" | "or" as op) if node.dtype == dtypes.BOOL:
            return (sympy.And if op == "and" else sympy.Or)(*args)
        case Unary("not") if node.dtype == dtypes.BOOL:
            return sympy.Not(*args)
        case Compare(op):
            return sympy.Rel(*args, op, evaluate=False)
        case Select():
            return sympy.Piecewise((args[1], args[0]), (args[2], True), evaluate=False)
        case Unary("neg"):
            return -args[0]
        case Binary("add" | "sub" as op):
            return args[0] + args[1] if op == "add" else args[0] - args[1]
        case Binary("mul"):
            return args[0] * args[1]
        case Binary("pow", _, Const()):
            return args[0] ** args[1]
        case Binary("floordiv"):
            return sympy.floor(args[0] / args[1], evaluate=False)
        case Binary("mod" | "min" | "max" as op):
            return {"mod": sympy.Mod, "min": sympy.Min, "max": sympy.Max}[op](*args, evaluate=False)
    return None
