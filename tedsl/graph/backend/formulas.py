"""The arithmetic of an element-wise computation, apart from the shapes that it works on."""

from collections.abc import Sequence

from tedsl.ir import (
    ONE,
    ZERO,
    Buffer,
    Compare,
    Expr,
    Load,
    Range,
    Select,
    Var,
    loads,
    rewrite,
)
from tedsl.lang import Tensor, producers_first


def formula_of(inputs: Sequence[Tensor], output: Tensor) -> Expr | None:
    """The output as a function of one element of each input, if they broadcast as in NumPy.

    Two computations have the same formula exactly when they do the same arithmetic.
    """
    formulas: dict[Buffer, Expr] = {
        tensor.buffer: Var("operand", tensor.dtype, "data", -1 - n)
        for n, tensor in enumerate(inputs)
    }
    for op in producers_first([output.op]):
        if not (definition := op.definition):
            continue
        if definition.kind != "compute" or not all(
            _broadcasts(load, definition.axes) for load in loads(*definition.values)
        ):
            return None
        for buffer, value in zip(op.buffers, definition.values, strict=True):
            formula = rewrite(value, lambda n: formulas[n.buffer] if isinstance(n, Load) else None)
            if any(var.kind == "index" for var in formula.variables):
                return None
            formulas[buffer] = formula
    return formulas[output.buffer]


def _broadcasts(load: Load, axes: tuple[Range, ...]) -> bool:
    if len(load.indices) > len(axes):
        return False
    for index, size, axis in zip(
        load.indices[::-1], load.buffer.shape[::-1], axes[::-1], strict=False
    ):
        either = Select(Compare("ne", size, ONE), axis.var, ZERO)
        same = index is axis.var and (size is axis.stop or axis.stop.variables)
        if not (same or size is ONE or index is either):
            return False
    return True
