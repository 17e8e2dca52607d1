"""Element-wise kernels for each function, built as a user would."""

import platform
from functools import cache

import tedsl
from tedsl import te
from tests.codegen.maths.oracle import UNARY

TARGETS = ["llvm", "llvm -mcpu=x86-64"] if platform.machine() == "x86_64" else ["llvm"]
"""This CPU, and one without FMA if that can run here."""

_TE_NAMES = {"pow": "power", "mod": "floormod"}


@cache
def kernel(op, dtype, lanes=16, target="llvm"):
    """`op` over arrays of any length: `lanes` at a time, or in scalar code if that is 0."""
    shape = (te.var("n"),)
    inputs = [te.placeholder(shape, dtype, name=name) for name in ("x" if op in UNARY else "xy")]
    function = getattr(te, _TE_NAMES.get(op, op))
    out = te.compute(shape, lambda i: function(*(x[i] for x in inputs)), name="out")
    s = te.create_schedule(out)
    if lanes:
        s[out].vectorize(s[out].split(out.op.axis[0], factor=lanes)[1])
    return tedsl.build(s, [*inputs, out], target=target)
