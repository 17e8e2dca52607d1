"""The selects that broadcasting makes: the size `a if a != 1 else b`, and `i if a != 1 else 0`.

They nest once for each operator, so they are taken apart by their form and with no proofs.
"""

from collections.abc import Sequence
from functools import reduce
from typing import TypeGuard

from tedsl.ir import ONE, Compare, Expr, Select


def tested_size(condition: Expr) -> Expr | None:
    """`a`, for the condition `a != 1`."""
    is_test = isinstance(condition, Compare) and condition.op == "ne" and condition.b is ONE
    return condition.a if is_test and isinstance(condition, Compare) else None


def is_broadcast(size: Expr) -> TypeGuard[Select]:
    return isinstance(size, Select) and not size.reads and tested_size(size.condition) is size.a


def broadcast_sizes(size: Expr) -> list[Expr]:
    """The distinct sizes of which this one is the first that is not 1."""
    found, pending, seen = [], [size], set()
    while pending:
        if (part := pending.pop()) not in seen:
            seen.add(part)
            if is_broadcast(part):
                pending += part.b, part.a
            else:
                found.append(part)
    return found


def broadcast_of(sizes: Sequence[Expr]) -> Expr:
    """The inverse of `broadcast_sizes`."""
    *earlier, last = dict.fromkeys(sizes) or [ONE]
    return reduce(lambda b, a: Select(Compare("ne", a, ONE), a, b), earlier[::-1], last)


def collapsed(index: Select) -> Select:
    """Where an operand's size is not 1, neither is any that it is broadcast to.

    (i if (a if a != 1 else b) != 1 else 0) if b != 1 else 0        ->      i if b != 1 else 0
    """
    size, inner = tested_size(index.condition), index.a
    if size and not size.reads and isinstance(inner, Select):
        own = set(broadcast_sizes(size))
        while isinstance(inner, Select) and (wider := tested_size(inner.condition)):
            if not own.issubset(broadcast_sizes(wider)):
                break
            inner = inner.a
    return index if inner is index.a else index.replace(a=inner)
