"""Elementary functions of float32 and float64 scalars and vectors, with no call to libm.

No function traps or reads memory, whatever its lanes hold, and a lane's result depends neither on
the other lanes nor on how many there are. docs/maths.md has the methods and the measured errors.
"""

from tedsl.codegen.llvm.maths import (
    exponential,
    hyperbolic,
    inverse_trigonometric,
    logarithm,
    power,
    remainder,
    trigonometric,
)
from tedsl.codegen.llvm.maths.functions import Algorithm, call_inlined, call_outlined
from tedsl.codegen.llvm.maths.lanes import Float
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import Value

_SHORT: dict[str, Algorithm] = {
    "exp": exponential.exp,
    "exp2": exponential.exp2,
    "expm1": exponential.expm1,
    "sigmoid": exponential.sigmoid,
    "tanh": exponential.tanh,
    "erf": exponential.erf,
    "log": logarithm.log,
    "log2": logarithm.log2,
    "log10": logarithm.log10,
    "log1p": logarithm.log1p,
    "sin": trigonometric.sin,
    "cos": trigonometric.cos,
    "tan": trigonometric.tan,
    "asin": inverse_trigonometric.asin,
    "acos": inverse_trigonometric.acos,
    "atan": inverse_trigonometric.atan,
    "atan2": inverse_trigonometric.atan2,
    "sinh": hyperbolic.sinh,
    "cosh": hyperbolic.cosh,
    "asinh": hyperbolic.asinh,
    "acosh": hyperbolic.acosh,
    "atanh": hyperbolic.atanh,
    "hypot": power.hypot,
}
_LONG: dict[str, Algorithm] = {
    "pow": power.power,
    "mod": remainder.mod,
    "truncmod": remainder.truncmod,
    "floordiv": remainder.floordiv,
}


def apply(builder: Builder, op: str, *values: Value) -> Value:
    """Emit an operation of `tedsl.ir.evaluate`. A scalar operand is splatted to match a vector."""
    args = [Float(builder, value) for value in builder.unify(*values)]
    if op == "powi":
        assert values[1].known is not None
        return power.whole_power(args[0], int(values[1].known)).value
    if op in _SHORT:
        return call_inlined(_SHORT[op], *args).value
    return call_outlined(_LONG[op], *args).value
