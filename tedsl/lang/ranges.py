"""The values that an integer formula can have, given those of the tensors that it reads."""

from collections.abc import Callable
from functools import partial

from tedsl.arith.ranges import Interval, Ranges
from tedsl.ir import Buffer, Expr
from tedsl.lang.tensor import Output

_MOST_PRODUCERS = 6


def range_of(value: Expr) -> Interval:
    """It follows a few computes back, to the values of a constant or the ends of a dtype."""
    return _within(_MOST_PRODUCERS, {})(value)


def _within(depth: int, known: dict[Buffer, Interval | None]) -> Callable[[Expr], Interval]:
    return Ranges(partial(_of_elements, depth, known)).of


def _of_elements(
    depth: int, known: dict[Buffer, Interval | None], buffer: Buffer
) -> Interval | None:
    if buffer not in known:
        definition = buffer.op.definition if isinstance(buffer, Output) else None
        known[buffer] = None
        if depth and definition and definition.kind == "compute":
            value = definition.values[definition.outputs.index(buffer)]
            known[buffer] = _within(depth - 1, known)(value)
    return known[buffer]
