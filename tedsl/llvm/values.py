"""LLVM's types, values and constants, as text."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

_FLOAT_BITS = {"half": 16, "float": 32, "double": 64}


class Type(NamedTuple):
    """A scalar type if `lanes` is 0, and otherwise a vector of them."""

    element: str
    lanes: int = 0

    def __str__(self) -> str:
        return f"<{self.lanes} x {self.element}>" if self.lanes else self.element

    @property
    def is_float(self) -> bool:
        return self.element in _FLOAT_BITS

    @property
    def bits(self) -> int:
        """The width of one element."""
        if self.element == "ptr":
            return 64
        return _FLOAT_BITS.get(self.element) or int(self.element[1:])

    @property
    def scalar(self) -> Type:
        return Type(self.element)

    @property
    def integer(self) -> Type:
        """The integer type of the same width and lanes."""
        return Type(f"i{self.bits}", self.lanes)

    @property
    def suffix(self) -> str:
        """How the names of overloaded intrinsics spell this type."""
        name = "p0" if self.element == "ptr" else f"{'f' if self.is_float else 'i'}{self.bits}"
        return f"v{self.lanes}{name}" if self.lanes else name

    def vector(self, lanes: int) -> Type:
        return Type(self.element, lanes)

    def of(self, other: Type) -> Type:
        """This many lanes of `other`'s element."""
        return Type(other.element, self.lanes)


I1, I8, I16, I32, I64 = (Type(f"i{bits}") for bits in (1, 8, 16, 32, 64))
F16, F32, F64, PTR, VOID = map(Type, ("half", "float", "double", "ptr", "void"))


class Value(NamedTuple):
    """An SSA value or a constant. `known` is the number in every lane, if it is a constant."""

    type: Type
    text: str
    known: int | float | None = None

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


Operand: TypeAlias = Value | int | float
NULL = Value(PTR, "null")


def literal(type: Type, number: int | float) -> str:
    if type.is_float:
        if type.element == "float":
            number = struct.unpack("f", struct.pack("f", number))[0]
        return "0x" + struct.pack(">d", number).hex().upper()
    if type.element == "i1":
        return "true" if number else "false"
    half = 1 << (type.bits - 1)
    return str((int(number) + half) % (2 * half) - half)


def const(type: Type, number: int | float) -> Value:
    """`number` in every lane. Floats are rounded to the type, and integers wrap."""
    text = literal(type, number)
    if type.element != "i1" and not type.is_float:
        number = int(text)
    return Value(type, f"splat ({type.element} {text})" if type.lanes else text, number)


def const_vector(element: Type, numbers: Sequence[int | float | None]) -> Value:
    """A vector with a number for each lane; None is a lane that does not matter."""
    name = element.element
    lanes = (f"{name} {'poison' if n is None else literal(element, n)}" for n in numbers)
    return Value(Type(name, len(numbers)), f"<{', '.join(lanes)}>")
