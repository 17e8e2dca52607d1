"""Operators for the builder's values, so that the algorithms read as arithmetic.

Every operation acts lane by lane and is rounded as written: there is no fast-math flag, and no
`fmuladd` that LLVM might fuse in one place and not in another. That is why a function gives the
same bits for every lane count, and when LLVM folds it at compile time.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Self, TypeVar

from tedsl.codegen.llvm.maths import coefficients
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import F32, F64, Operand, Value, const


@dataclass(frozen=True)
class Format:
    """An IEEE binary format, and the coefficients that suit its precision."""

    width: int
    fraction: int
    bias: int
    tables: dict[str, list[float]]

    @property
    def magic(self) -> float:
        """Adding this to a small float rounds it to an integer, held in the sum's low bits."""
        return 1.5 * 2**self.fraction


_FORMATS = {
    32: Format(32, 23, 127, coefficients.FLOAT32),
    64: Format(64, 52, 1023, coefficients.FLOAT64),
}


@dataclass(frozen=True, eq=False)
class Lanes:
    """A scalar or a vector, with the builder that its operations go to."""

    builder: Builder
    value: Value

    def like(self, value: Value) -> Self:
        return type(self)(self.builder, value)

    def constant(self, number: float) -> Self:
        return self.like(const(self.value.type, number))

    def intrinsic(self, name: str, *others: Self | float) -> Self:
        return self.like(self.builder.intrinsic(name, self.value, *map(_operand, others)))


L = TypeVar("L", bound=Lanes)


def _operand(x: Lanes | float) -> Operand:
    return x.value if isinstance(x, Lanes) else x


class _Instruction(Generic[L]):
    """An operator method that emits one binary instruction."""

    def __init__(self, opcode: str, reflected: bool = False) -> None:
        self.opcode, self.step = opcode, -1 if reflected else 1

    def __get__(self, a: L, owner: type) -> Callable[[L | float], L]:
        return lambda b: a.like(a.builder.op(self.opcode, *map(_operand, (a, b)[:: self.step])))


def _comparison(predicate: str) -> Callable[[Any, Any], Truths]:
    return lambda a, b: Truths(a.builder, a.builder.compare(predicate, a.value, _operand(b)))


class Truths(Lanes):
    """A truth value in each lane."""

    __and__, __or__, __xor__ = (_Instruction["Truths"](opcode) for opcode in ("and", "or", "xor"))

    def __invert__(self) -> Truths:
        return self ^ True

    def any(self) -> Value:
        return self.builder.any(self.value)


class Bits(Lanes):
    """Unsigned integers, which wrap."""

    __add__, __sub__, __mul__ = (_Instruction["Bits"](opcode) for opcode in ("add", "sub", "mul"))
    __and__, __or__, __xor__ = (_Instruction["Bits"](opcode) for opcode in ("and", "or", "xor"))
    __lshift__, __rshift__ = _Instruction["Bits"]("shl"), _Instruction["Bits"]("lshr")
    __rsub__ = _Instruction["Bits"]("sub", reflected=True)
    __lt__, differs = _comparison("ult"), _comparison("ne")

    @property
    def as_float(self) -> Float:
        element = F32 if self.value.type.bits == 32 else F64
        return Float(self.builder, self.builder.cast("bitcast", self.value, element))

    def to_float(self, offset: int = 0) -> Float:
        """`self - offset`, where `self` fits in a float's fraction. AVX2 cannot convert an i64."""
        format = _FORMATS[self.value.type.bits]
        spliced = self | (format.bias + format.fraction) << format.fraction
        return spliced.as_float - (2**format.fraction + offset)


class Float(Lanes):
    """Floats. Comparisons are false for NaN."""

    __add__ = __radd__ = _Instruction["Float"]("fadd")
    __mul__ = __rmul__ = _Instruction["Float"]("fmul")
    __sub__, __rsub__ = _Instruction["Float"]("fsub"), _Instruction["Float"]("fsub", True)
    __truediv__, __rtruediv__ = _Instruction["Float"]("fdiv"), _Instruction["Float"]("fdiv", True)
    __lt__, __gt__, __ge__ = _comparison("olt"), _comparison("ogt"), _comparison("oge")
    equals = _comparison("oeq")

    def __neg__(self) -> Float:
        return self.like(self.builder.fneg(self.value))

    def __abs__(self) -> Float:
        return self.intrinsic("fabs")

    @property
    def format(self) -> Format:
        return _FORMATS[self.value.type.bits]

    @property
    def bits(self) -> Bits:
        return Bits(self.builder, self.builder.cast("bitcast", self.value, self.value.type.integer))

    @property
    def sign_bit(self) -> Bits:
        return self.bits & 1 << self.format.width - 1

    @property
    def negative(self) -> Truths:
        """Whether the sign bit is set, which x86 can blend on with no comparison."""
        return _comparison("slt")(self.bits, 0)

    def flipped(self, sign_bit: Bits) -> Float:
        return (self.bits ^ sign_bit).as_float

    def widened(self) -> Float:
        return self.like(self.builder.cast("fpext", self.value, F64))

    def narrowed_to(self, other: Float) -> Float:
        return self.like(self.builder.cast("fptrunc", self.value, other.value.type))

    def at_most(self, limit: Float | float) -> Float:
        """One `minps` on x86, which `llvm.minimum` is not. A NaN stays."""
        return where(self > limit, limit, self)

    def at_least(self, limit: Float | float) -> Float:
        return where(self < limit, limit, self)

    def clamped(self, low: float, high: float) -> Float:
        return self.at_least(low).at_most(high)


def where(mask: Truths, a: L | float, b: L | float) -> L:
    """`a` where the mask holds, and else `b`. One of them may be a Python number."""
    model: Any = a if isinstance(a, Lanes) else b
    return model.like(mask.builder.select(mask.value, _operand(a), _operand(b)))


def muladd(a: Float, b: Float | float, c: Float | float) -> Float:
    """`a * b + c`, rounded once if the target can, and else twice."""
    return a.intrinsic("fma", b, c) if a.builder.has_fma else a * b + c


def horner(x: Float, terms: Sequence[float]) -> Float:
    """The polynomial whose coefficients are `terms`, lowest power first."""
    total = x.constant(terms[-1])
    for term in reversed(terms[:-1]):
        total = muladd(total, x, term)
    return total
