"""The derivative of each scalar operation. Ties and kinks are as in PyTorch."""

import math
from collections.abc import Callable, Iterator

from tedsl.autodiff.marks import Ties
from tedsl.autodiff.nests import negation
from tedsl.ir import Binary, Cast, Checked, Compare, Const, Expr, Select, Unary, dtypes
from tedsl.lang import Value
from tedsl.lang import functions as f

Rule = Callable[..., Value]


def _sign(x: Value) -> Value:
    return (x > 0).astype(x.dtype) - (x < 0)


def _unless(condition: Value, value: Value) -> Value:
    return f.if_then_else(condition, 0, value)


# From the adjoint `g` of the result, the operand `a` and the result `y`, the operand's adjoint.
_UNARY: dict[str, Rule] = {
    "neg": lambda g, a, y: -g,
    "abs": lambda g, a, y: g * _sign(a),
    "sqrt": lambda g, a, y: g / (2 * y),
    "rsqrt": lambda g, a, y: g * (-0.5 * y * y * y),
    "exp": lambda g, a, y: g * y,
    "exp2": lambda g, a, y: g * (y * math.log(2)),
    "expm1": lambda g, a, y: g * (y + 1),
    "log": lambda g, a, y: g / a,
    "log2": lambda g, a, y: g / (a * math.log(2)),
    "log10": lambda g, a, y: g / (a * math.log(10)),
    "log1p": lambda g, a, y: g / (a + 1),
    "sigmoid": lambda g, a, y: g * (y * (1 - y)),
    "erf": lambda g, a, y: g * (f.exp(-(a * a)) * (2 / math.sqrt(math.pi))),
    "sin": lambda g, a, y: g * f.cos(a),
    "cos": lambda g, a, y: g * -f.sin(a),
    "tan": lambda g, a, y: g * (1 + y * y),
    "asin": lambda g, a, y: g * f.rsqrt((1 - a) * (1 + a)),
    "acos": lambda g, a, y: g * -f.rsqrt((1 - a) * (1 + a)),
    "atan": lambda g, a, y: g / (1 + a * a),
    "sinh": lambda g, a, y: g * f.cosh(a),
    "cosh": lambda g, a, y: g * f.sinh(a),
    "tanh": lambda g, a, y: g * (1 - y * y),
    "asinh": lambda g, a, y: g / f.hypot(a, 1),
    "acosh": lambda g, a, y: g * f.rsqrt((a - 1) * (a + 1)),
    "atanh": lambda g, a, y: g / ((1 - a) * (1 + a)),
}


def _over(g: Value, b: Value) -> Value:
    """A divisor that is the same along a loop needs just one division."""
    return g * (1 / b) if b.raw.reads and b.raw.variables < g.raw.variables else g / b


def _power_by_base(g: Value, a: Value, b: Value, y: Value) -> Value:
    return _unless(b == 0, g * (b * a ** (b - 1)))


def _over_radius(g: Value, a: Value, b: Value) -> Value:
    return _unless((a == 0) & (b == 0), g / (a * a + b * b))


# Likewise for the operands `a` and `b`. None stands for zero.
_BINARY: dict[str, tuple[Rule | None, Rule | None]] = {
    "add": (lambda g, a, b, y: g, lambda g, a, b, y: g),
    "sub": (lambda g, a, b, y: g, lambda g, a, b, y: -g),
    "mul": (lambda g, a, b, y: g * b, lambda g, a, b, y: g * a),
    "div": (lambda g, a, b, y: _over(g, b), lambda g, a, b, y: -_over(g, b) * y),
    "pow": (_power_by_base, lambda g, a, b, y: _unless((a == 0) & (b >= 0), g * (y * f.log(a)))),
    "mod": (lambda g, a, b, y: g, lambda g, a, b, y: g * -(a // b)),
    "truncmod": (lambda g, a, b, y: g, lambda g, a, b, y: g * -f.truncdiv(a, b)),
    "floordiv": (None, None),
    "truncdiv": (None, None),
    "hypot": (lambda g, a, b, y: g * (a / y), lambda g, a, b, y: g * (b / y)),
    "atan2": (
        lambda g, a, b, y: _over_radius(g, a, b) * b,
        lambda g, a, b, y: _over_radius(g, a, b) * -a,
    ),
    "copysign": (lambda g, a, b, y: g * (_sign(a) * _sign(y)), None),
}
_STEPS = ("floor", "ceil", "trunc", "round")

Share = tuple[Expr, tuple[Expr, ...], Expr]
"""An operand, the conditions under which it affects the result, and its adjoint there."""


def wide(value: Expr) -> Expr:
    """Adjoints of narrow floats are worked out in the dtype that does their arithmetic."""
    return converted(value, dtypes.computed_in(value.dtype))


def converted(value: Expr, dtype: str) -> Expr:
    return Value(value).to(dtype)


def shares(node: Expr, adjoint: Expr, known: Callable[[Expr], Expr], ties: Ties) -> Iterator[Share]:
    """How the adjoint of a node is passed on. `known` gives the cheapest way to a node's value."""

    def apply(rule: Rule, *nodes: Expr) -> Expr:
        return rule(Value(adjoint), *(Value(wide(known(x))) for x in nodes)).raw

    match node:
        case Cast(a, _) if dtypes.is_float(a.dtype):
            yield a, (), converted(adjoint, dtypes.computed_in(a.dtype))
        case Select(condition, a, b):
            yield a, (known(condition),), adjoint
            yield b, (negation(known(condition)),), adjoint
        case Checked(condition, _, a):
            yield a, (condition,), adjoint
        case Unary(op, a) if op not in _STEPS:
            yield a, (), apply(_UNARY[op], a, node)
        case Binary("min", Binary("max", x, low) as raised, high) if ties == "even":
            # A clamp, at whose bounds the gradient is that of `x`.
            below = Compare("lt", known(x), known(low))
            above = Compare("lt", known(high), known(raised))
            yield x, (negation(above), negation(below)), adjoint
            yield low, (negation(above), below), adjoint
            yield high, (above,), adjoint
        case Binary("min" | "max" as op, a, b):
            low, high = (known(a), known(b)) if op == "max" else (known(b), known(a))
            yield from _extremum(a, b, low, high, adjoint, ties)
        case Binary("mul", a, b) if a is b:
            yield a, (), apply(lambda g, a: g * (2 * a), a)
        case Binary(op, a, b):
            for operand, rule in zip((a, b), _BINARY[op], strict=True):
                if rule and operand.reads:
                    yield operand, (), apply(rule, a, b, node)


def _extremum(a: Expr, b: Expr, x: Expr, y: Expr, adjoint: Expr, ties: Ties) -> Iterator[Share]:
    """The shares of `a` and `b`, of which the second wins where `x < y`."""
    if ties == "even":
        share = Select(Compare("eq", x, y), adjoint * Const(0.5, adjoint.dtype), adjoint)
        yield a, (negation(Compare("lt", x, y)),), share
        yield b, (negation(Compare("lt", y, x)),), share
    else:
        second = Compare("lt" if ties == "first" else "le", x, y)
        yield a, (negation(second),), adjoint
        yield b, (second,), adjoint
