"""Reading the parts of the text form that hold no graph values: attributes, types and data."""

import binascii
import math
from base64 import b64decode
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tedsl import ir, lang
from tedsl.graph.ir.expr import Constant, const
from tedsl.graph.ir.spelling import INFIX
from tedsl.graph.ir.types import (
    ANY,
    DEEPEST_TYPE,
    FuncType,
    GlobalTypeVar,
    TensorType,
    TupleType,
    Type,
    TypeVar,
)
from tedsl.graph.text.tokens import Token, Tokens
from tedsl.ir import dtypes

_SIGNS = {sign: (op, level) for op, (sign, level) in INFIX.items()}
_NUMBERS = (*dtypes.SIGNED, *dtypes.UNSIGNED, *dtypes.FLOATS)
_BITS = (dtypes.BOOL, *dtypes.SIGNED, *dtypes.UNSIGNED)
# The functions of sizes: the node that each makes, how many operands it has, and their dtypes.
_FUNCTIONS: dict[str, tuple[Any, int, tuple[str, ...]]] = {
    name: (kind, 1 if kind is ir.Unary else 2, allowed)
    for kind, allowed, names in [
        (ir.Binary, _NUMBERS, "add sub mul floordiv mod pow truncdiv truncmod"),
        (ir.Binary, dtypes.ALL, "min max"),
        (ir.Binary, dtypes.FLOATS, "div"),
        (ir.Binary, _BITS, "and or xor"),
        (ir.Binary, _BITS[1:], "shl shr"),
        (ir.Compare, dtypes.ALL, "lt le eq ne"),
        (ir.Unary, _NUMBERS, "neg abs"),
        (ir.Unary, _BITS, "not"),
        (ir.Unary, _BITS[1:], "bit_length"),
        (ir.Unary, dtypes.FLOATS, "floor ceil trunc round sqrt rsqrt exp expm1 log log2 log1p"),
        (ir.Unary, dtypes.FLOATS, "tanh sigmoid erf sin cos"),
    ]
    for name in names.split()
}


class Reader(Tokens):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.sizes: dict[tuple[str, int], ir.Expr] = {}
        self.type_vars: dict[tuple[str, int], TypeVar] = {}
        self.headers: dict[str, GlobalTypeVar] = {}
        self.mentions: dict[Any, Token] = {}
        """Where each thing that must be defined somewhere was first named."""
        self._depth = 0

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > DEEPEST_TYPE + 3:  # A tensor type at the limit holds sizes, in brackets.
            problem = f"types, patterns and attributes may be nested {DEEPEST_TYPE} deep at most"
            raise self.error(problem, self.peek())
        with self.blaming(self.peek()):
            yield
        self._depth -= 1

    def keyword(self, attrs: dict[str, Any]) -> None:
        """Read `name=value` into `attrs`."""
        token, name = self.peek(), self.name()
        if name in attrs:
            raise self.error(f"{name} is given twice", token)
        self.expect("=")
        with self.blaming(token):
            attrs[name] = _as_attr(self._formula(1))

    def _formula(self, level: int) -> Any:
        left = self._formula(2) if level == 1 else self._term()
        while _SIGNS.get((token := self.peek()).text, (None, 0))[1] == level:
            self.take()
            right = self._formula(2) if level == 1 else self._term()
            left = self._apply(_SIGNS[token.text][0], [left, right], token)
        return left

    def _term(self) -> Any:
        token = self.peek()
        if self.at_number():
            return self.number()
        if self.accept("none"):
            return None
        if token.kind == "string" and self.peek(1).text != "'":
            return self.string()
        if token.text == "(" or (token.kind == "word" and self.peek(1).text == "("):
            name = self.take().text if token.kind == "word" else None
            with self.nested():
                parts = self.items("(", ")", lambda: self._formula(1))
                if name:
                    return self._apply(name, parts, token)
            return parts[0] if self.was_grouping(len(parts)) else tuple(parts)
        if token.kind not in ("word", "string"):
            raise self.unexpected("a size, a number, a tuple or text in quotes")
        if (key := self.suffixed_name()) not in self.sizes:
            raise self.error(f"{key[0]!r} is not declared; put `size {token.text}` above", token)
        return self.sizes[key]

    def _apply(self, name: str, parts: list[Any], token: Token) -> ir.Expr:
        if not all(isinstance(part, ir.Expr | int | float) for part in parts):
            raise self.error("only sizes and numbers can be computed with", token)
        if name in dtypes.ALL and len(parts) == 1:
            (part,) = parts
            return ir.Cast(part, name) if isinstance(part, ir.Expr) else lang.const(part, name).raw
        terms = [p if isinstance(p, ir.Expr) else lang.as_value(p).raw for p in parts]
        kinds = [term.dtype for term in terms]
        if name == "select" and len(terms) == 3 and kinds == [dtypes.BOOL, kinds[1], kinds[1]]:
            return ir.Select(terms[0], terms[1], terms[2])
        kind, count, allowed = _FUNCTIONS.get(name, (None, 1, ()))
        if len(terms) != count or len(set(kinds)) > 1 or kinds[0] not in allowed:
            raise self.error(f"sizes have no operation {name} of ({', '.join(kinds)})", token)
        return kind(name, *terms)

    def type(self) -> Type:
        token = self.peek()
        with self.nested():
            if self.accept("Tensor"):
                self.expect("[")
                shape = self.items("(", ")", self._size)
                self.expect(",")
                dtype = self.dtype()
                self.expect("]")
                return TensorType(shape, dtype)
            if token.text == "(":
                fields = self.items("(", ")", self.type)
                return fields[0] if self.was_grouping(len(fields)) else TupleType(fields)
            if self.accept("fn"):
                with self.type_parameters() as parameters:
                    args = self.items("(", ")", self.type)
                    self.expect("->")
                    return FuncType(args, self.type(), parameters)
            if token.kind not in ("word", "string"):
                raise self.unexpected("a type")
            key = self.suffixed_name()
            if key in self.type_vars:
                return self.type_vars[key]
            args = self.items("[", "]", self.type) if self.peek().text == "[" else []
            return self.header(key[0], token)(*args)

    def _size(self) -> Any:
        return ANY if self.accept("?") else _as_attr(self._formula(1))

    def dtype(self) -> str:
        if self.peek().text not in dtypes.ALL:
            raise self.unexpected("a dtype, such as float32")
        return dtypes.canonical(self.take().text)

    def header(self, name: str, token: Token) -> GlobalTypeVar:
        header = self.headers.setdefault(name, GlobalTypeVar(name))
        self.mentions.setdefault(header, token)
        return header

    @contextmanager
    def type_parameters(self) -> Iterator[list[TypeVar]]:
        """Read `[A, B]` if it is there, and keep those names in scope meanwhile."""
        keys = self.items("[", "]", self.suffixed_name) if self.peek().text == "[" else []
        outer, own = self.type_vars, {key: TypeVar(key[0]) for key in keys}
        self.type_vars = {**outer, **own}
        yield list(own.values())
        self.type_vars = outer

    def inline_constant(self) -> Constant:
        """As in `float32([1.0, 2.0])`."""
        dtype = self.dtype()
        self.expect("(")
        numbers = self._numbers()[0]
        self.expect(")")
        return const(numbers, dtype)

    def _numbers(self) -> tuple[Any, tuple[int, ...]]:
        token = self.peek()
        if token.text != "[":
            return self.number(), ()
        with self.nested():
            rows = self.items("[", "]", self._numbers)
        shapes = {shape for _, shape in rows} or {()}
        if len(shapes) > 1:
            raise self.error("the rows of a constant must all have one shape", token)
        with self.blaming(token):
            return [row for row, _ in rows], TensorType((len(rows), *shapes.pop())).shape

    def stored_constant(self) -> Constant:
        """As in `Tensor[(2,), int8] = "AQI="`."""
        token, stated = self.peek(), self.type()
        if not isinstance(stated, TensorType) or not stated.is_static:
            raise self.error("data must have a tensor type with static sizes", token)
        self.expect("=")
        token, dtype = self.peek(), np.dtype(stated.dtype).newbyteorder("<")
        try:
            content = b64decode(self.string().encode("ascii"), validate=True)
        except (binascii.Error, UnicodeError):
            raise self.error("this is not base64", token) from None
        if len(content) != (needed := math.prod(stated.shape) * dtype.itemsize):
            raise self.error(f"{stated} takes {needed} bytes, but this is {len(content)}", token)
        try:
            array = np.frombuffer(content, "uint8" if dtype.kind == "b" else dtype).reshape(
                stated.shape
            )
        except ValueError:
            raise self.error(f"{stated} is too large for an array", token) from None
        return const(array, stated.dtype)


def _as_attr(value: object) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_as_attr, value))
    if isinstance(value, ir.Expr):
        return lang.Value(value, "index" if value.dtype == dtypes.INDEX else "")
    return value
