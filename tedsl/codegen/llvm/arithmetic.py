"""The operations of `tedsl.ir.evaluate`, on scalars and vectors alike. None of them traps."""

from tedsl.codegen.llvm import maths
from tedsl.codegen.llvm.conversions import Conversions
from tedsl.ir import dtypes
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, Value, const
from tedsl.target import Target

_ROUNDINGS = {"floor": "floor", "ceil": "ceil", "trunc": "trunc", "round": "roundeven"}
_FLOAT_PREDICATES = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une"}
_ALL_ONES_NAN = {"float": "0xFFFFFFFFE0000000", "double": "0xFFFFFFFFFFFFFFFF"}


class Arithmetic(Conversions):
    """Emits operations into one function."""

    def __init__(self, b: Builder, target: Target) -> None:
        super().__init__(b, target)
        self._factors: dict[Value, tuple[Value, Value]] = {}

    def compare(self, op: str, dtype: str, x: Value, y: Value) -> Value:
        if dtypes.is_float(dtype):
            op = _FLOAT_PREDICATES[op]
        elif op in ("lt", "le"):
            op = ("s" if dtype in dtypes.SIGNED else "u") + op
        return self.b.compare(op, x, y)

    def unary(self, op: str, dtype: str, x: Value) -> Value:
        b = self.b
        match op:
            case "not":
                return b.op("xor", x, -1)
            case "neg":
                return b.fneg(x) if x.type.is_float else b.op("sub", 0, x)
            case "abs" if x.type.is_float:
                return b.intrinsic("fabs", x)
            case "abs":
                return b.intrinsic("smax", x, b.op("sub", 0, x)) if dtype in dtypes.SIGNED else x
            case "bit_length":
                x = self.unary("abs", dtype, x)
                zeros = b.call(f"llvm.ctlz.{x.type.suffix}", x.type, x, const(I1, False))
                return b.op("sub", x.type.bits, zeros)
            case "popcount":
                return b.intrinsic("ctpop", x)
            case "sqrt":
                return self.rounded(b.intrinsic("sqrt", x), dtype)
            case "rsqrt":
                return self.binary("div", dtype, const(x.type, 1), self.unary("sqrt", dtype, x))
        if op in _ROUNDINGS:
            return self._to_whole(op, x)
        return self.rounded(maths.apply(b, op, x), dtype)

    def binary(self, op: str, dtype: str, x: Value, y: Value) -> Value:
        if dtypes.is_float(dtype):
            return self._float_binary(op, dtype, x, y)
        b, signed = self.b, dtype in dtypes.SIGNED
        x, y = b.unify(x, y)
        match op:
            case "min" | "max":
                return b.intrinsic(("s" if signed else "u") + op, x, y)
            case "floordiv" | "mod" | "truncdiv" | "truncmod":
                return self._divide(op, signed, x, y)
            case "pow":
                return self._integer_power(signed, x, y)
            case "shr" if signed:
                return b.op("ashr", x, b.intrinsic("umin", y, x.type.bits - 1))
            case "shl" | "shr":
                shifted = b.op("shl" if op == "shl" else "lshr", x, y)
                return b.select(b.compare("ult", y, x.type.bits), shifted, 0)
        return b.op("or" if (op, dtype) == ("add", "bool") else op, x, y)

    def _float_binary(self, op: str, dtype: str, x: Value, y: Value) -> Value:
        b = self.b
        match op:
            case "add" | "sub" if y in self._factors:
                p, q = self._factors[y]
                return b.intrinsic("fma", b.fneg(p) if op == "sub" else p, q, x)
            case "add" if x in self._factors:
                return b.intrinsic("fma", *self._factors[x], y)
            case "fused_mul":
                product = b.op("fmul", x, y)
                if b.has_fma:
                    self._factors[product] = x, y
                return product
            case "add" | "sub" | "mul" | "div":
                return self.rounded(b.op("f" + op, x, y), dtype)
            case "min" | "max":
                return self._float_extreme(op, x, y)
            case "copysign":
                return b.intrinsic("copysign", x, y)
            case "truncdiv":
                return self._to_whole("trunc", self._float_binary("div", dtype, x, y))
        return self.rounded(maths.apply(b, op, x, y), dtype)

    def _float_extreme(self, op: str, x: Value, y: Value) -> Value:
        b = self.b
        if not self.target.is_x86:
            return b.intrinsic(op + "imum", x, y)
        if x.known:  # Not a zero, as the order decides between zeros of two signs.
            x, y = y, x
        # One instruction, which gives x if either is NaN. A NaN of all ones is then just an `or`.
        result = b.select(b.compare("ogt" if op == "max" else "olt", y, x), y, x)
        nan = Value(y.type.scalar, _ALL_ONES_NAN[y.type.element])
        return b.select(b.compare("uno", y, y), nan, result)

    def _to_whole(self, op: str, x: Value) -> Value:
        b = self.b
        if "sse4.1" in self.target.features or not self.target.is_x86:
            return b.intrinsic(_ROUNDINGS[op], x)
        # From `whole` up, floats have no fraction, so adding it rounds to the nearest.
        size, whole = b.intrinsic("fabs", x), 2.0 ** (23 if x.type.bits == 32 else 52)
        nearest = b.op("fsub", b.op("fadd", size, whole), whole)
        nearest = b.select(b.compare("olt", size, whole), nearest, size)
        if op != "round":
            exact = size if op == "trunc" else x
            nearest = b.intrinsic("copysign", nearest, exact)
            overshot = b.compare("olt" if op == "ceil" else "ogt", nearest, exact)
            nearest = b.select(overshot, b.op("fadd", nearest, 1 if op == "ceil" else -1), nearest)
        return b.intrinsic("copysign", nearest, x)

    def _divide(self, op: str, signed: bool, x: Value, y: Value) -> Value:
        b, wants_quotient = self.b, op.endswith("div")
        floors = signed and not op.startswith("trunc")
        if floors and y.known is not None and y.known > 0:
            divisor = int(y.known)
            if divisor.bit_count() == 1:
                quotient = b.op("ashr", x, divisor.bit_length() - 1)
                return quotient if wants_quotient else b.op("and", x, divisor - 1)
            # For negative x, x // d is ~(~x // d).
            sign = b.op("ashr", x, x.type.bits - 1)
            quotient = b.op("xor", b.op("udiv", b.op("xor", x, sign), y), sign)
            return quotient if wants_quotient else b.op("sub", x, b.op("mul", quotient, y))

        # Inactive lanes may hold undefined values, which must not reach a division.
        y = b.emit(y.type, f"freeze {y}")
        by_zero = b.compare("eq", y, 0)
        traps = b.compare("ule", b.op("add", y, 1), 1) if signed else by_zero
        safe, prefix = b.select(traps, 1, y), "s" if signed else "u"
        quotient = b.select(traps, b.op("mul", x, y), b.op(prefix + "div", x, safe))
        remainder = b.op(prefix + "rem", x, safe)
        if floors:
            signs_differ = b.compare("slt", b.op("xor", remainder, y), 0)
            too_high = b.op("and", b.compare("ne", remainder, 0), signs_differ)
            quotient = b.op("sub", quotient, b.cast("zext", too_high, x.type))
            remainder = b.select(too_high, b.op("add", remainder, y), remainder)
        return quotient if wants_quotient else remainder

    def _integer_power(self, signed: bool, x: Value, y: Value) -> Value:
        b, result = self.b, const(x.type, 1)
        if y.known is not None and y.known >= 0:
            for digit in f"{y.known:b}":
                result = b.op("mul", result, result)
                result = b.op("mul", result, x) if digit == "1" else result
            return result

        exponent = y = b.emit(y.type, f"freeze {y}")
        if signed:
            negative = b.compare("slt", y, 0)
            is_unit = b.compare("eq", b.intrinsic("smax", x, b.op("sub", 0, x)), 1)
            result = b.select(b.op("and", negative, b.op("xor", is_unit, True)), 0, result)
            exponent = b.select(negative, b.op("and", y, 1), y)
        before, again, after = b.block, b.label("power"), b.label("done")
        b.jump(again)
        b.start(again)
        product, square, bits = (b.phi((value, before)) for value in (result, x, exponent))
        odd = b.compare("ne", b.op("and", bits.value, 1), 0)
        result = b.select(odd, b.op("mul", product.value, square.value), product.value)
        rest = b.op("lshr", bits.value, 1)
        product.add(result, again)
        square.add(b.op("mul", square.value, square.value), again)
        bits.add(rest, again)
        b.branch(b.any(b.compare("ne", rest, 0)), again, after)
        b.start(after)
        return result
