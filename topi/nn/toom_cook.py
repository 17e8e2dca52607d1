"""The matrices of Winograd's convolution, derived exactly from interpolation points."""

import math
from fractions import Fraction
from functools import cache
from typing import NamedTuple, TypeAlias

Matrix: TypeAlias = list[list[Fraction]]

# For each even size of patch, the magnitudes of the points beside 0 and infinity. Rounding errors
# grow least when the points are spread evenly and closed under negation and reciprocals.
_MAGNITUDES = {
    4: "1",
    6: "2/3 3/2",
    8: "1 1/2 2",
    10: "4/5 5/4 2/5 5/2",
    12: "1 2/3 3/2 1/3 3",
    14: "5/6 6/5 4/7 7/4 2/7 7/2",
}


class Transforms(NamedTuple):
    """`output @ ((weight @ g) * (data @ d))` is the cross-correlation of `d` with `g`."""

    data: Matrix
    weight: Matrix
    output: Matrix


def _with_roots(roots: list[Fraction]) -> list[Fraction]:
    """The coefficients, lowest first, of the monic polynomial with these roots."""
    terms, zero = [Fraction(1)], [Fraction(0)]
    for root in roots:
        terms = [low - root * same for low, same in zip(zero + terms, terms + zero, strict=True)]
    return terms


@cache
def transforms(tile: int, taps: int) -> Transforms:
    """The matrices that give `tile` outputs of a filter of `taps` weights."""
    size = tile + taps - 1
    magnitudes = map(Fraction, _MAGNITUDES[size + size % 2].split())
    points = [Fraction(0), *(sign * m for m in magnitudes for sign in (1, -1))][: size - 1]
    # This sign, on the rows of 0 and infinity, gives the customary matrices for tile 2, 3 taps.
    sign = Fraction(1 if math.prod(-point for point in points[1:]) > 0 else -1)
    data, weight = [], []
    for point in points:
        others, scale = [other for other in points if other != point], 1 if point else sign
        data.append([scale * term for term in _with_roots(others)] + [Fraction(0)])
        at_point = scale * math.prod(point - other for other in others)
        weight.append([point**power / at_point for power in range(taps)])
    data.append([sign * term for term in _with_roots(points)])
    weight.append([Fraction(power == taps - 1) for power in range(taps)])
    output = [[*(point**n for point in points), sign * (n == tile - 1)] for n in range(tile)]
    return Transforms(data, weight, output)
