"""Mirrored indices as minima and maxima, whose ranges are as tight as those of clamped ones."""

from tedsl.arith.facts import Facts
from tedsl.arith.polynomial import exact
from tedsl.arith.simplify import simplify
from tedsl.ir import ZERO, Binary, Expr, Node, Select, Unary, dtypes, find, rewrite

_MOST_CHOICES = 8


def as_extremes(index: Expr, facts: Facts) -> Expr:
    """The same index, with each choice that is sure to take the greater or the lesser saying so.

    -i if i < 0 else i      ->      max(-i, i)
    """

    def rule(node: Node) -> Node | None:
        match node:
            case Unary("abs", a) if node.dtype == dtypes.INDEX:
                return Binary("max", a, ZERO - a)
            case Select(test, a, b) if node.dtype == dtypes.INDEX:
                taken, other, more = (
                    facts.given(test),
                    facts.given(test, False),
                    exact(a) - exact(b),
                )
                for op, gain in (("max", more), ("min", -more)):
                    if taken.nonnegative(gain) and other.nonnegative(-gain):
                        return Binary(op, a, b)
        return None

    choices = 0 if index.reads else len(find(Select, index)) + len(find(Unary, index))
    return rewrite(simplify(index, facts), rule) if 0 < choices <= _MOST_CHOICES else index
