"""asin, acos, atan and atan2: a small angle from a polynomial, and some right angles."""

from tedsl.codegen.llvm.maths.lanes import Float, Truths, horner, muladd, where


def _plus_right_angles(angle: Float, count: Float) -> Float:
    head, tail, _ = angle.format.tables["half_pi"]
    return muladd(count, head, muladd(count, tail, angle))


def _arcsine(a: Float) -> tuple[Truths, Float]:
    """Whether `a` is above a half; and then `acos(a)`, or otherwise `asin(a)`."""
    steep = a > 0.5
    square = where(steep, muladd(a, -0.5, 0.5), a * a)
    s = where(steep, square.intrinsic("sqrt") * 2, a)
    return steep, muladd(s * square, horner(square, a.format.tables["asin"]), s)


def asin(x: Float) -> Float:
    steep, angle = _arcsine(abs(x))
    return where(steep, _plus_right_angles(-angle, x.constant(1)), angle).flipped(x.sign_bit)


def acos(x: Float) -> Float:
    steep, angle = _arcsine(abs(x))
    angle = angle.flipped(x.sign_bit)
    right_angles = where(steep, where(x.negative, x.constant(2), 0), 1)
    return _plus_right_angles(where(steep, angle, -angle), right_angles)


def _arctangent(t: Float) -> Float:
    """For `0 <= t <= 1`."""
    counted = t.at_least(2.0**-t.format.fraction)  # A smaller one's square might underflow.
    return t * horner(counted * counted, [1, *t.format.tables["atan"]])


def atan(x: Float) -> Float:
    a = abs(x).at_most(2.0 ** (x.format.fraction + 4))
    steep = a > 1
    angle = _arctangent(where(steep, 1 / a.at_least(1), a))
    return where(steep, _plus_right_angles(-angle, x.constant(1)), angle).flipped(x.sign_bit)


def atan2(y: Float, x: Float) -> Float:
    a, b = abs(x), abs(y)
    steep = b > a
    small, large = where(steep, a, b), where(steep, b, a)
    # A ratio that is lost beside a right angle is not computed, since it might underflow.
    lost = (steep | x.negative) & (small * 2.0 ** (x.format.fraction + 4) < large)
    diagonal = where(a > 0, x.constant(1), 0)  # Two infinities or two zeros have no ratio.
    angle = _arctangent(where(a.equals(b), diagonal, where(lost, 0, small) / large))
    right_angles = where(steep, 1, where(x.negative, x.constant(2), 0))
    angle = where(steep ^ x.negative, -angle, angle)
    return _plus_right_angles(angle, right_angles).flipped(y.sign_bit)
