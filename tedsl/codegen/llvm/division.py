"""Dividing int64s by a size: a multiplication by its reciprocal, which no loop works out again."""

from tedsl.llvm.builder import Builder
from tedsl.llvm.values import F64, I32, I64, VOID, Type, Value, const

_EXACT_BELOW = 2**48  # Doubles keep a quotient's distance from the next integer up to here.
_MAGIC, _MAGIC_BITS = 1.5 * 2**52, 0x4338 << 48  # Its sums with integers hold them in the low bits.


def divide(b: Builder, op: str, x: Value, size: Value, nonnegative: bool) -> Value:
    """`x // size` or `x % size`. Unless the uniform `size` is `nonnegative`, `x` is not -2**63."""
    if nonnegative:
        b.call("llvm.assume", VOID, b.compare("sge", size, 0))
    quotient = _of_lanes(b, x, size) if x.type.lanes else _of_scalar(b, x, size)
    if op == "floordiv":
        return quotient
    return b.select(b.compare("eq", size, 0), 0, b.op("sub", x, b.op("mul", quotient, size)))


def _of_scalar(b: Builder, x: Value, size: Value) -> Value:
    flip = b.op("ashr", size, 63)
    x, divisor = (b.op("sub", b.op("xor", value, flip), flip) for value in (x, size))
    # For negative x, x // d is ~(~x // d).
    sign = b.op("ashr", x, 63)
    top = b.op("xor", x, sign)
    # The high half of the product. Given 128-bit numbers, LLVM may divide those in a library.
    estimate = b.call("llvm.umul.fix.i64", I64, top, _reciprocal(b, divisor), const(I32, 64))
    short = b.compare("uge", b.op("sub", top, b.op("mul", estimate, divisor)), divisor)
    quotient = b.op("xor", b.op("add", estimate, b.cast("zext", short, I64)), sign)
    return b.select(b.compare("eq", size, 0), 0, quotient)


def _reciprocal(b: Builder, divisor: Value) -> Value:
    """`(2**64 - 1) // divisor`. LLVM moves this call out of loops, where a division might trap."""
    if "reciprocal" not in b.module:
        pure = "noinline speculatable willreturn memory(none)"
        own = b.module.function("reciprocal", I64, [I64], pure)
        safe = own.intrinsic("umax", own.emit(I64, f"freeze {own.params[0]}"), 1)
        own.ret(own.op("udiv", -1, safe))
    return b.call("reciprocal", I64, divisor)


def _of_lanes(b: Builder, x: Value, size: Value) -> Value:
    """No vector unit has the high half of a 64-bit product, so this goes through doubles."""
    x = b.emit(x.type, f"freeze {x}")
    inverse = b.op("fdiv", 1.0, b.cast("sitofp", size, F64))
    top = b.op("fsub", b.cast("bitcast", b.op("add", x, _MAGIC_BITS), F64), _MAGIC)
    between = b.op("fsub", b.op("fmul", b.op("fadd", top, 0.5), inverse), 0.5)
    rounded = b.cast("bitcast", b.op("fadd", between, _MAGIC), I64)
    quick = b.op("sub", rounded, _MAGIC_BITS)
    large = b.any(b.compare("uge", b.op("add", x, _EXACT_BELOW), 2 * _EXACT_BELOW))
    unusual = b.op("or", large, b.compare("uge", b.op("sub", size, 1), _EXACT_BELOW))
    before = b.block
    with b.when(unusual, rare=True):
        exact = b.call(_lane_by_lane(b, x.type), x.type, x, size), b.block
    return b.phi((quick, before), exact).value


def _lane_by_lane(b: Builder, type: Type) -> str:
    if (name := f"quotient.{type.suffix}") not in b.module:
        own = b.module.function(name, type, [type, I64], "noinline cold")
        (x, size), lanes = own.params, own.alloca(type)
        own.store(x, lanes)
        with own.loop(0, type.lanes) as lane:
            own.store(_of_scalar(own, own.load(I64, lanes, lane), size), lanes, lane)
        own.ret(own.load(type, lanes))
    return name
