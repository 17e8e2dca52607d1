"""Derive every coefficient: `python -m tedsl.codegen.llvm.maths.derive` rewrites coefficients.py.

Each approximation is a weighted minimax fit on a Chebyshev grid. Coefficients are rounded one at
a time, lowest power first, and those that remain are fitted again to make up for the rounding.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import mpmath as mp
import numpy as np

Function = Callable[[Any], Any]
Fit = tuple[list[float], float]
"""Coefficients, and the largest weighted error that they leave in exact arithmetic."""

_POINTS = 240
_SIGNIFICAND = {32: 24, 64: 53}


def _rounded(number: Any, digits: int) -> float:
    with mp.workprec(digits):
        return float(+mp.mpf(number))


def _grid(low: Any, high: Any) -> np.ndarray:
    angles = (mp.pi * (i + 0.5) / _POINTS for i in range(_POINTS))
    return np.array([low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles])


def _sample(function: Function, points: np.ndarray) -> np.ndarray:
    return np.array([function(x) for x in points])


def _lawson(basis: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The minimax combination of orthonormal rows, by reweighted least squares."""
    weights = np.ones(len(target))
    for _ in range(200):
        weighted = basis * weights
        solution = np.linalg.solve(weighted @ basis.T, weighted @ target)
        errors = abs(solution @ basis - target)
        weights = weights * errors / (weights @ errors) + 1e-12
    return solution


def _minimax(columns: Sequence[np.ndarray], target: np.ndarray, digits: int) -> Fit:
    """The rounded coefficients that bring a sum of `columns` closest to `target`."""
    # Powers are too ill-conditioned for float64, so mpmath makes them orthonormal, last first.
    # Then the newest basis vector belongs to one column alone, and fixes its coefficient.
    basis: list[np.ndarray] = []
    for column in reversed(columns):
        for vector in basis:
            column = column - vector * (vector @ column)
        basis.append(column / mp.norm(column))
    residual = target - sum(vector * (vector @ target) for vector in basis)
    coefficients = []
    for column in columns:
        correction = _lawson(np.array(basis, float), residual.astype(float))[-1]
        vector = basis.pop()
        coefficients.append(_rounded((vector @ target + correction) / (vector @ column), digits))
        target = target - column * coefficients[-1]
        residual = residual + vector * (vector @ target)
    return coefficients, float(max(abs(target)))


def polynomial(
    digits: int,
    function: Function,
    interval: tuple[Any, Any],
    powers: range,
    start: Function = lambda x: 0,
    unit: Function | None = None,
) -> Fit:
    """Fit `start(x) + sum(c * x**power)` to a function, with errors counted in `unit(x)`."""
    x = _grid(*interval)
    exact = _sample(function, x)
    units = _sample(unit, x) if unit else exact
    target = (exact - _sample(start, x)) / units
    return _minimax([x**power / units for power in powers], target, digits)


def erf_odds(above: int, below: int, stop: float, digits: int) -> Fit:
    """Fit `erf(x) = n / (n + r)`, with `n = x + x * P(x)` and `r = 1 + x * R(x)`: P, then R."""
    x = _grid(mp.mpf(0), stop)
    erf = _sample(mp.erf, x)
    erfc = 1 - erf
    # The problem is linear once the denominator that weights it is known, so iterate on that.
    denominator = 1 / (erfc + 1e-4)
    for _ in range(6):
        units = denominator * erf
        columns = [x ** (power + 1) * erfc / units for power in range(above)]
        columns += [-(x ** (power + 1)) * erf / units for power in range(below)]
        order = np.argsort([*range(above), *range(below)], kind="stable")
        found, _ = _minimax([columns[i] for i in order], (erf - x * erfc) / units, digits)
        fitted = [found[i] for i in np.argsort(order)]
        numerator = x + x * np.polyval(fitted[:above][::-1], x)
        denominator = numerator + 1 + x * np.polyval(fitted[above:][::-1], x)
    return fitted, float(max(abs(numerator / denominator / erf - 1)))


def pieces(number: Any, *digits: int) -> Fit:
    """Floats with so many significant bits each, whose sum is `number`."""
    found: list[float] = []
    for count in digits:
        found.append(_rounded(number - mp.fsum(found), count))
    return found, float(abs(mp.fsum(found) / number - 1))


def _log_ratio(s: Any) -> Any:
    """log((1 + s) / (1 - s))."""
    return 2 * mp.atanh(s)


def fits(bits: int) -> Iterator[tuple[str, str, Fit]]:
    """The name, meaning and coefficients of each approximation for floats of a width."""
    single, digits = bits == 32, _SIGNIFICAND[bits]
    # Intervals are a little wide, as the multiple that reduces an argument is itself rounded.
    half_ln2 = mp.ln2 / 2 * 1.0001
    exponents, angles = (-half_ln2, half_ln2), (0, mp.pi / 4 * 1.02)
    ratios = (0, (3 - 2 * mp.sqrt(2)) * 1.0001)
    fit = partial(polynomial, digits)

    yield "ln2", "ln 2; the head times any exponent is exact", pieces(mp.ln2, digits - 12, digits)
    yield "half_pi", "pi / 2", pieces(mp.pi / 2, digits, digits, digits)
    yield "log10_2", "log10(2), like ln 2", pieces(mp.log10(2), digits - 12, digits)
    yield "log10_e", "log10(e)", pieces(1 / mp.ln10, digits, digits)

    # Floats are twice as far apart above 1, so the error there may be twice as large.
    powers = range(1, 6 if single else 12)
    found = fit(mp.exp, exponents, powers, lambda r: 1, unit=lambda r: 1 if r < 0 else 2)
    yield "exp", "exp(r) = 1 + r P(r)", found
    found = fit(mp.expm1, exponents, range(2, 7 if single else 12), lambda r: r)
    yield "expm1", "expm1(r) = r + r^2 P(r)", found
    found = fit(mp.tanh, (0, half_ln2 / 2), range(3, 6 if single else 14, 2), lambda r: r)
    yield "tanh", "tanh(r) = r + r^3 P(r^2)", found
    found = fit(_log_ratio, ratios, range(3, 8 if single else 16, 2), lambda s: 2 * s)
    yield "log", "2 atanh(s) = 2 s + s^3 P(s^2)", found
    found = fit(mp.sin, angles, range(3, 8 if single else 14, 2), lambda r: r)
    yield "sin", "sin(r) = r + r^3 P(r^2)", found
    found = fit(mp.cos, angles, range(2, 9 if single else 15, 2), lambda r: 1)
    yield "cos", "cos(r) = 1 + r^2 P(r^2)", found
    found = fit(mp.asin, (0, mp.mpf(0.5)), range(3, 12 if single else 26, 2), lambda s: s)
    yield "asin", "asin(s) = s + s^3 P(s^2)", found
    found = fit(mp.atan, (0, mp.mpf(1)), range(3, 18 if single else 42, 2), lambda t: t)
    yield "atan", "atan(t) = t + t^3 P(t^2)", found

    stop = 3.92 if single else 5.93
    yield "erf_stop", "Where erf rounds to 1", ([stop], float(mp.erfc(stop)))
    if single:
        both, error = erf_odds(8, 5, stop, digits)
        yield "erf_above", "erf(x) / erfc(x) = (x + x P(x)) / (1 + x R(x)): P", (both[:8], error)
        yield "erf_below", "R of the same", (both[8:], error)
        return
    yield "erf", "erf(x) = x + x P(x^2)", fit(mp.erf, (0, 1), range(1, 24, 2), lambda x: x)
    tail = (0, mp.mpf(stop) - 1)
    found = fit(
        lambda x: mp.log(mp.erfc(1 + x)), tail, range(17), unit=lambda x: 1 / mp.erfc(1 + x)
    )
    yield "log_erfc", "log(erfc(1 + x)) = P(x)", found

    found = fit(lambda s: _log_ratio(s) / mp.ln2, ratios, range(1, 10, 2))
    yield "short_log2", "2 atanh(s) / ln 2 = s P(s^2), for float32's pow", found
    found = fit(lambda r: 2**r, (-0.5, 0.5), range(1, 7), lambda r: 1)
    yield "short_exp2", "2^r = 1 + r P(r), for float32's pow", found
    yield "two_thirds", "2 / 3", pieces(mp.mpf(2) / 3, digits, digits)
    found = fit(_log_ratio, ratios, range(5, 18, 2), lambda s: 2 * s + 2 * s**3 / 3)
    yield "long_log", "2 atanh(s) = 2 s + 2/3 s^3 + s^5 P(s^2), for float64's pow", found


def source() -> str:
    """The text of coefficients.py."""
    lines = ['"""Written by derive.py. Lowest powers come first."""']
    for bits in _SIGNIFICAND:
        lines += ["", f"FLOAT{bits} = {{"]
        with mp.workprec(256):
            for name, meaning, (numbers, error) in fits(bits):
                lines += [f"    # {meaning}; error {error:.1e}", f'    "{name}": [']
                lines += [f"        {number!r},".replace("e+", "e") for number in numbers]
                lines.append("    ],")
        lines.append("}")
    lines += ["", "# The fraction 2 / pi, 64 bits at a time.", "TWO_OVER_PI = ["]
    with mp.workprec(1400):
        words = [int(mp.ldexp(2 / mp.pi, 64 * (i + 1))) % 2**64 for i in range(19)]
    return "\n".join([*lines, *(f"    0x{word:016X}," for word in words), "]", ""])


if __name__ == "__main__":
    Path(__file__).with_name("coefficients.py").write_text(source())
