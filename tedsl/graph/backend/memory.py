"""Planning an arena in which buffers that are never alive together share memory."""

import bisect
import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

from tedsl.analysis import typical
from tedsl.arith import simplify
from tedsl.ir import ONE, ZERO, Binary, Expr, dtypes
from tedsl.runtime.aligned import ALIGNMENT


@lru_cache(maxsize=256)
def elements(shape: tuple[Expr, ...]) -> Expr:
    return simplify(reduce(Expr.__mul__, (ONE, *shape)))


@lru_cache(maxsize=256)
def padded_bytes(shape: tuple[Expr, ...], dtype: str) -> Expr:
    """The size of an array, rounded up so that the next one is aligned too."""
    size = elements(shape) * dtypes.itemsize(dtype)
    return simplify((size + (ALIGNMENT - 1)) // ALIGNMENT * ALIGNMENT)


@dataclass(frozen=True)
class Lifetime:
    """`size` bytes are written by step `first` and needed until step `last` has run."""

    size: Expr
    first: int
    last: int


def plan_arena(lifetimes: Sequence[Lifetime]) -> tuple[list[Expr], Expr]:
    """The offset of each buffer, and the size of the arena.

    The arena is a row of slots, each as large as the largest buffer that it ever holds. The plan
    is therefore right for every value of a symbolic size; a guess only picks the slots.
    """
    held_sizes: list[dict[Expr, None]] = []
    slots = [0] * len(lifetimes)
    free: list[tuple[int, int]] = []  # (typical size, slot), sorted
    taken: list[tuple[int, int, int]] = []  # A heap of (last step, typical size, slot)
    for n in sorted(range(len(lifetimes)), key=lambda n: lifetimes[n].first):
        buffer, wanted = lifetimes[n], typical(lifetimes[n].size)
        while taken and taken[0][0] < buffer.first:
            bisect.insort(free, heapq.heappop(taken)[1:])
        if free:
            # The smallest slot that is large enough, or else the one that has to grow least.
            held, slots[n] = free.pop(min(bisect.bisect(free, (wanted, -1)), len(free) - 1))
        else:
            held, slots[n] = 0, len(held_sizes)
            held_sizes.append({})
        held_sizes[slots[n]][buffer.size] = None
        heapq.heappush(taken, (buffer.last, max(held, wanted), slots[n]))

    starts: list[Expr] = [ZERO]
    for sizes in held_sizes:
        largest = reduce(lambda a, b: simplify(Binary("max", a, b)), sizes)
        starts.append(simplify(starts[-1] + largest))
    return [starts[slot] for slot in slots], starts[-1]
