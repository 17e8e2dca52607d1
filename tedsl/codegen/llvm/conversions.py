"""How each dtype is held in registers and in memory, and casts between dtypes.

A bool is a bit in a register and a byte in memory. A float16 or bfloat16 is a float32 in a
register, always rounded to a value that its dtype holds, and sixteen bits in memory.
"""

from tedsl.ir import dtypes
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import F16, F32, F64, I1, I8, I16, I32, I64, Type, Value
from tedsl.target import Target

_INTEGERS = {d: Type(f"i{8 * dtypes.itemsize(d)}") for d in dtypes.SIGNED + dtypes.UNSIGNED}
_NARROW = list(filter(dtypes.is_narrow_float, dtypes.FLOATS))
IN_REGISTER = {"bool": I1, **dict.fromkeys(dtypes.FLOATS, F32), "float64": F64, **_INTEGERS}
IN_MEMORY = {**IN_REGISTER, "bool": I8, **dict.fromkeys(_NARROW, I16)}


class Conversions:
    """Casts of scalars and vectors alike. None of them calls a library."""

    def __init__(self, b: Builder, target: Target) -> None:
        self.b, self.target = b, target
        self._converts_half = "f16c" in target.features or not target.is_x86

    def from_memory(self, value: Value, dtype: str) -> Value:
        if dtype == "bool":
            return self.b.compare("ne", value, 0)
        if dtype == "bfloat16":
            return self.b.cast(
                "bitcast", self.b.op("shl", self.b.cast("zext", value, I32), 16), F32
            )
        return self._widen_half(value) if dtype == "float16" else value

    def to_memory(self, value: Value, dtype: str) -> Value:
        if dtype == "bool":
            return self.b.cast("zext", value, I8)
        if dtype == "bfloat16":
            upper = self.b.op("lshr", self.b.cast("bitcast", value, I32), 16)
            return self.b.cast("trunc", upper, I16)
        return self._narrow_to_half(value) if dtype == "float16" else value

    def rounded(self, value: Value, dtype: str) -> Value:
        """The result of an operation, rounded if the register is more precise than the dtype."""
        if dtype == "bfloat16":
            return self._round_to_upper_half(value)
        return self._widen_half(self._narrow_to_half(value)) if dtype == "float16" else value

    def cast(self, value: Value, source: str, target: str) -> Value:
        """See `tedsl.ir.Cast`."""
        b, type, signed = self.b, IN_REGISTER[target], source in dtypes.SIGNED
        if source == target:
            return value
        if target == "bool":
            return b.compare("une" if value.type.is_float else "ne", value, 0)
        if not type.is_float:
            if value.type.is_float:
                return self._float_to_integer(value, target)
            return b.resize(value, type, signed)
        if target == "bfloat16" and dtypes.is_integer(source) and dtypes.itemsize(source) > 2:
            return self.cast(self._as_sticky_double(value, source), "float64", target)
        if not value.type.is_float:
            return self.rounded(b.cast("sitofp" if signed else "uitofp", value, type), target)
        if source == "float64" and dtypes.is_narrow_float(target):
            return self.rounded(self._round_to_odd(value), target)
        return self.rounded(b.cast("fpext" if type == F64 else "fptrunc", value, type), target)

    def _float_to_integer(self, value: Value, target: str) -> Value:
        b, type = self.b, IN_REGISTER[target]
        if not (value.type.lanes and self.target.is_x86):
            return self._saturate(value, target)
        # x86 saturates one lane at a time, so do that only for the rare vector that needs it.
        large = b.any(b.compare("uge", b.intrinsic("fabs", value), 2.0**31))
        quick = b.resize(b.cast("fptosi", value, I32), type), b.block
        with b.when(large, rare=True):
            exact = self._saturate(value, target), b.block
        return b.phi(quick, exact).value

    def _saturate(self, value: Value, target: str) -> Value:
        b, wide = self.b, value.type.of(I64)
        result = b.call(f"llvm.fptosi.sat.{wide.suffix}.{value.type.suffix}", wide, value)
        if target == "uint64":
            unsigned = b.call(f"llvm.fptoui.sat.{wide.suffix}.{value.type.suffix}", wide, value)
            result = b.select(b.compare("oge", value, 0), unsigned, result)
        return b.resize(result, IN_REGISTER[target])

    def _round_to_odd(self, value: Value) -> Value:
        """A float64 as a float32 whose last bit marks any loss, so that rounding again is safe."""
        b = self.b
        nearest = b.cast("fptrunc", value, F32)
        back = b.cast("fpext", nearest, F64)
        went_up = b.compare("ogt", b.intrinsic("fabs", back), b.intrinsic("fabs", value))
        bits = b.op("sub", b.cast("bitcast", nearest, I32), b.cast("zext", went_up, I32))
        inexact = b.cast("zext", b.compare("one", back, value), I32)
        return b.cast("bitcast", b.op("or", bits, inexact), F32)

    def _as_sticky_double(self, value: Value, source: str) -> Value:
        """An integer as a float64, with a bit that marks any loss."""
        b, nearest = self.b, self.cast(value, source, "float64")
        if dtypes.itemsize(source) < 8:
            return nearest
        lost = b.op("add", b.op("and", value, 0x7FF), 0x7FF)
        sticky = self.cast(b.op("and", b.op("or", value, lost), ~0x7FF), source, "float64")
        return b.select(b.compare("oge", b.intrinsic("fabs", nearest), 2.0**53), sticky, nearest)

    def _round_to_upper_half(self, value: Value) -> Value:
        """To the nearest bfloat16. A NaN's digits could carry into its sign, so it is replaced."""
        b = self.b
        bits = b.cast("bitcast", value, I32)
        odd = b.op("and", b.op("lshr", bits, 16), 1)
        nearest = b.op("and", b.op("add", b.op("add", bits, 0x7FFF), odd), ~0xFFFF)
        return b.cast("bitcast", b.select(b.compare("uno", value, value), 0x7FC00000, nearest), F32)

    def _widen_half(self, half: Value) -> Value:
        b = self.b
        if self._converts_half:
            return b.cast("fpext", b.cast("bitcast", half, F16), F32)
        wide = b.cast("zext", half, I32)
        magnitude = b.op("shl", b.op("and", wide, 0x7FFF), 13)
        # Multiplying moves the exponent to float32's bias, and normalises subnormals as well.
        bits = b.cast("bitcast", b.op("fmul", b.cast("bitcast", magnitude, F32), 2.0**112), I32)
        bits = b.select(b.compare("sge", magnitude, 0x1F << 23), b.op("or", bits, 0xFF << 23), bits)
        return b.cast("bitcast", b.op("or", bits, b.op("shl", b.op("and", wide, 0x8000), 16)), F32)

    def _narrow_to_half(self, value: Value) -> Value:
        b = self.b
        if self._converts_half:
            return b.cast("bitcast", b.cast("fptrunc", value, F16), I16)
        size = b.intrinsic("fabs", value)
        bits = b.cast("bitcast", size, I32)
        # Adding a half leaves a subnormal's digits, rounded, at the bottom of the mantissa.
        subnormal = b.op("sub", b.cast("bitcast", b.op("fadd", size, 0.5), I32), 126 << 23)
        odd = b.op("and", b.op("lshr", bits, 13), 1)
        normal = b.op("lshr", b.op("add", b.op("add", bits, 0xFFF - (112 << 23)), odd), 13)
        half = b.select(b.compare("olt", size, 2.0**-14), subnormal, normal)
        half = b.select(b.compare("oge", size, 2.0**16), 0x7C00, half)
        half = b.select(b.compare("uno", size, size), 0x7E00, half)
        sign = b.op("and", b.op("lshr", b.cast("bitcast", value, I32), 16), 0x8000)
        return b.cast("trunc", b.op("or", half, sign), I16)
