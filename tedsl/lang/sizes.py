"""Size variables, scalar arguments and shapes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from tedsl import arith, poly
from tedsl.arith import cancel, normal_form, simplify
from tedsl.errors import DTypeError, ShapeError
from tedsl.ir import Const, DataSize, Expr, Var, dtypes, new_var, walk
from tedsl.lang.definition import check_fixed
from tedsl.lang.requirements import require as require  # Pickles look for it here.
from tedsl.lang.requirements import requirements as requirements
from tedsl.lang.value import Operand, Value, as_index, as_value, size_value

if TYPE_CHECKING:
    import sympy

MOST_AXES = 32


def check_name(name: object) -> str:
    if not isinstance(name, str):
        raise DTypeError(f"a name must be a string, but got {name!r}")
    return name


def var(name: str = "n") -> Value:
    """A nonnegative size, learnt at each call from the arrays' shapes or passed as an argument."""
    return Value(new_var(check_name(name), "size"), "index")


def scalar(name: str, dtype: DTypeLike = "float32") -> Value:
    """A number of any sign, to be listed among a kernel's arguments."""
    return Value(new_var(check_name(name), "data", dtypes.canonical(dtype)))


def as_size(size: Any, role: str = "a size") -> Expr:
    """One entry of a shape, in normal form."""
    expr = simplify(as_index(size, role))
    if isinstance(expr, Const) and expr.value < 0:
        raise ShapeError(f"{role} cannot be negative, but got {expr.value}")
    if isinstance(expr, Const):
        return expr
    check_fixed(expr, role)
    outside = walk(expr, enter=lambda node: not isinstance(node, DataSize))
    if expr.reads or any(isinstance(node, Var) and node.kind == "data" for node in outside):
        return DataSize(expr)
    return normal_form(expr)


def as_shape(shape: Any, name: str) -> tuple[Expr, ...]:
    """A shape as users give it, a lone size included."""
    lone = isinstance(shape, Operand) or (
        not isinstance(shape, tuple | list) and not np.ndim(shape)
    )
    sizes = [shape] if lone else shape
    if len(sizes) > MOST_AXES:
        raise ShapeError(f"{name} has {len(sizes)} axes, but the limit is {MOST_AXES}")
    return tuple(as_size(size, f"a size of {name}") for size in sizes)


def simplified(size: Any) -> Any:
    """An integer expression in its simplest form: a Python int if it is constant."""
    return _simplest(as_index(size, "a size"))


def exact_quotient(total: Any, divisor: Any) -> Any:
    """`total // divisor` where it is known to divide, with common factors cancelled."""
    top, bottom = as_index(total, "a size"), as_index(divisor, "a size")
    return _simplest(cancel(top, bottom) or top // bottom)


def _simplest(expr: Expr) -> int | Value:
    """Loop indices are too many for sympy, which gives only sizes their normal form."""
    is_size = not expr.reads and all(var.kind == "size" for var in expr.variables)
    return size_value(normal_form(expr) if is_size else simplify(expr))


def to_sympy(size: Any) -> "sympy.Expr":
    """A size as a sympy expression of nonnegative integer symbols, named after its variables.

    >>> from tedsl import te
    >>> n = te.var("n")
    >>> te.to_sympy((n + 1) * (n - 1)).factor()
    (n - 1)*(n + 1)
    """
    return arith.to_sympy(as_index(simplified(size), "a size"))


def decided(condition: Any) -> bool | None:
    """Whether a condition on sizes always holds (True), never does (False), or depends (None)."""
    return poly.decide(as_value(condition).to(dtypes.BOOL))
