"""The dtypes of scalars: NumPy's promotion, in which Python's numbers are weak."""

import itertools
import math
from typing import Literal
from weakref import WeakKeyDictionary

import numpy as np

from tedsl.errors import DTypeError
from tedsl.ir import Binary, Cast, Const, Expr, Node, Select, Unary, dtypes, walk
from tedsl.ir.evaluate import UFUNCS, fold

Weakness = Literal["", "literal", "index"]

_known_outcomes: WeakKeyDictionary[Node, list[float]] = WeakKeyDictionary()


class Scalar:
    """An expression whose dtype may not be settled yet.

    A weak scalar takes the dtype of what it meets, and until then is computed in 64 bits, as
    Python would. Python numbers are weak; indices and sizes are weak only against floats.
    """

    def __init__(self, raw: Expr, weak: Weakness = "") -> None:
        self.raw = raw
        self.weak = weak

    @property
    def dtype(self) -> str:
        if self.weak != "literal":
            return self.raw.dtype
        narrow = "float32" if dtypes.is_float(self.raw.dtype) else "int32"
        wide = any(literal_dtype(number) != narrow for number in _outcomes(self.raw))
        return self.raw.dtype if wide else narrow

    @property
    def expr(self) -> Expr:
        """The expression with its dtype settled."""
        return self.to(self.dtype)

    def to(self, dtype: str) -> Expr:
        """The expression converted to `dtype`."""
        return self.raw if self.raw.dtype == dtype else fold(Cast(self.raw, dtype))


def _outcomes(literal: Expr) -> list[float]:
    """The numbers that a choice among literals can be; of many, the lowest and the highest."""
    if isinstance(literal, Const):
        return [literal.value]

    def is_new(node: Node) -> bool:
        numeric = isinstance(node, Expr) and node.dtype == literal.dtype
        return numeric and node not in _known_outcomes

    for node in walk(literal, enter=is_new):
        parts = [_known_outcomes.get(child, []) for child in node.children]
        if isinstance(node, Const):
            found = {node.value}
        elif isinstance(node, Select) or dtypes.is_float(literal.dtype):
            found = {number for part in parts for number in part if math.isfinite(number)}
        elif isinstance(node, Binary | Unary):
            operate, cases = UFUNCS[node.op], itertools.product(*parts)
            with np.errstate(all="ignore"):
                found = {int(operate(*np.array(case, literal.dtype))) for case in cases}
        else:
            found = set()
        ordered = sorted(found)
        _known_outcomes[node] = ordered if len(found) <= 8 else ordered[:4] + ordered[-4:]
    return _known_outcomes[literal]


def literal_dtype(number: float) -> str:
    """The dtype of a Python number that meets no other: 32 bits, if they can hold it."""
    if isinstance(number, bool):
        return dtypes.BOOL
    if isinstance(number, float):
        with np.errstate(over="ignore"):
            overflows = math.isfinite(number) and np.isinf(np.float32(number))
        return "float64" if overflows else "float32"
    return "int32" if -(2**31) <= number < 2**31 else "int64"


def typed_constant(value: float, dtype: str) -> Const:
    """A Python number in a dtype, whose range it must be in."""
    if dtypes.is_integer(dtype):
        low, high = dtypes.limits(dtype)
        if not low <= value <= high:
            raise DTypeError(f"{value} is outside the range of {dtype}, {low} to {high}")
        return Const(int(value), dtype)
    try:
        with np.errstate(over="ignore"):
            return Const(np.dtype(dtype).type(value).item(), dtype)
    except OverflowError:
        raise DTypeError(f"{value} is outside the range of {dtype}") from None


def common_type(*values: Scalar) -> tuple[str, Weakness]:
    """The dtype in which NumPy would combine the values, and how weak the result is."""
    strong = [v.raw.dtype for v in values if not v.weak]
    weak_float = any(v.weak and dtypes.is_float(v.raw.dtype) for v in values)
    index = any(v.weak == "index" for v in values)
    if not strong:
        return ("float64", "literal") if weak_float else ("int64", "index" if index else "literal")
    dtype = dtypes.promote(*strong)
    if dtypes.is_float(dtype) or len(strong) == len(values):
        return dtype, ""
    if weak_float:
        return "float64", ""
    return dtypes.promote(dtype, "int64") if index or dtype == dtypes.BOOL else dtype, ""


def fits(value: Scalar, dtype: str) -> bool:
    """Whether every integer literal that `value` may be is in the range of `dtype`."""
    if value.weak != "literal" or not dtypes.is_integer(dtype):
        return True
    low, high = dtypes.limits(dtype)
    numbers = _outcomes(value.raw) if dtypes.is_integer(value.raw.dtype) else []
    return all(low <= number <= high for number in numbers)


def promoted(value: Scalar, dtype: str) -> Expr:
    """`value.to(dtype)`, but a Python int that does not fit is an error, as in NumPy."""
    for number in () if fits(value, dtype) else _outcomes(value.raw):
        typed_constant(number, dtype)
    return value.to(dtype)
