"""Numbers as small integers with a scale and a zero point, and integers packed into bytes."""

from collections.abc import Callable, Sequence
from typing import Literal

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor, Value
from topi.shapes import (
    check_float,
    check_integer,
    check_least_rank,
    check_shape,
    is_exactly,
    normalize_axis,
    replaced,
)
from topi.signature import DType, Size, operator


def _entry(
    parameter: Tensor, role: str, data: Tensor, axis: int, block_size: int
) -> Callable[[Sequence[Value]], Value]:
    """What reads the scale or zero point of each element of `data`."""
    if all(is_exactly(size, 1) for size in parameter.shape):
        return lambda index: parameter[(0,) * parameter.ndim]
    axis = normalize_axis(axis, data.ndim)
    if block_size < 0:
        raise ArgumentError(f"block_size cannot be negative, but got {block_size}")
    if not block_size:
        check_shape(parameter, [data.shape[axis]], role)
        return lambda index: parameter[index[axis]]
    blocks = (data.shape[axis] + block_size - 1) // block_size
    check_shape(parameter, replaced(data.shape, axis, blocks), role)
    return lambda index: parameter[replaced(index, axis, index[axis] // block_size)]


@operator
def quantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    dtype: DType = "",
    bits: int | None = None,
) -> Tensor:
    """`round(data / scale) + zero_point`, stopped at the ends of `dtype`, or of `bits` bits.

    Halves round to even. The scale and the zero point each have one element, one for each position
    of `axis`, or the data's shape with one for each `block_size` positions of `axis`. The `dtype`
    is by default the zero point's, or else uint8.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.quantize)(np.array([-9.0, 1.0, 900.0]), np.array(0.5), np.uint8([10]))
    array([  0,  12, 255], dtype=uint8)
    """
    result = str(dtype or ("uint8" if zero_point is None else zero_point.dtype))
    if not dtypes.is_integer(result) or dtypes.itemsize(result) > 4:
        raise DTypeError(f"dtype must be an integer of at most 32 bits, but got {result}")
    width = 8 * dtypes.itemsize(result)
    if bits is not None and not 0 < bits <= width:
        raise ArgumentError(f"bits must be from 1 to {width}, but got {bits}")
    check_float(scale, "scale")
    low, high = (limit >> (width - (bits or width)) for limit in dtypes.limits(result))
    wide = dtypes.computed_in(scale.dtype)
    step = _entry(scale, "scale", data, axis, block_size)
    zero = None if zero_point is None else _entry(zero_point, "zero_point", data, axis, block_size)

    def element(*index: Value) -> Value:
        steps = te.round(data[index].astype(wide) / step(index).astype(wide))
        steps = steps.astype("float64") if width > 16 else steps  # Which holds the limits.
        steps = steps if zero is None else steps + zero(index).astype(steps.dtype)
        return te.minimum(te.maximum(steps, low), high).astype(result)

    return te.compute(data.shape, element, name="quantize")


@operator
def dequantize(
    data: Tensor,
    scale: Tensor,
    zero_point: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
) -> Tensor:
    """`(data - zero_point) * scale`, in the scale's dtype. They are laid out as for `quantize`.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.dequantize)(np.uint8([0, 12]), np.array(0.5), np.uint8([10]))
    array([-5.,  1.])
    """
    check_integer(data, "data")
    check_float(scale, "scale")
    wide = dtypes.computed_in(scale.dtype)
    step = _entry(scale, "scale", data, axis, block_size)
    zero = None if zero_point is None else _entry(zero_point, "zero_point", data, axis, block_size)

    def element(*index: Value) -> Value:
        steps = data[index].astype(dtypes.promote(data.dtype, "int32"))
        steps = steps if zero is None else steps - zero(index)
        return (steps.astype(wide) * step(index).astype(wide)).astype(scale.dtype)

    return te.compute(data.shape, element, name="dequantize")


@operator
def unpack_bits(
    data: Tensor,
    bits: Literal[1, 2, 4] = 4,
    count: Size | None = None,
    signed: bool = False,
    axis: int = -1,
) -> Tensor:
    """The integers of `bits` bits that uint8 `data` holds along an axis, low bits first.

    It gives the first `count` of each row, or all, as uint8, or if they are `signed` as int8.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.unpack_bits)(np.uint8([0xF1, 0x07]), count=3, signed=True)
    array([ 1, -1,  7], dtype=int8)
    """
    if data.dtype != "uint8":
        raise DTypeError(f"data must hold uint8, but holds {data.dtype}")
    check_least_rank(data, 1, "data")
    each, axis = 8 // bits, normalize_axis(axis, data.ndim)
    held = data.shape[axis] * each
    count = held if count is None else count
    te.require((count >= 0) & (count <= held), f"count must be from 0 to {held}, but got {count}")

    def element(*index: Value) -> Value:
        byte, shift = data[replaced(index, axis, index[axis] // each)], index[axis] % each * bits
        field = (byte >> shift.astype("uint8")) & (2**bits - 1)
        sign = 2 ** (bits - 1)
        return (field ^ sign).astype("int8") - sign if signed else field

    return te.compute(replaced(data.shape, axis, count), element, name="unpack_bits")


@operator
def pack_bits(data: Tensor, bits: Literal[1, 2, 4] = 4, axis: int = -1) -> Tensor:
    """The low `bits` bits of each integer, packed along an axis as `unpack_bits` reads them.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.nn.pack_bits)(np.int8([1, -1, 7])).tobytes().hex()
    'f107'
    """
    check_integer(data, "data")
    check_least_rank(data, 1, "data")
    each, axis = 8 // bits, normalize_axis(axis, data.ndim)
    count = data.shape[axis]

    def element(*index: Value) -> Value:
        byte = te.const(0, "uint8")
        for place in range(each):
            at = index[axis] * each + place
            field = data[replaced(index, axis, at)].astype("uint8") & (2**bits - 1)
            byte |= te.if_then_else(at < count, field, 0) << place * bits
        return byte

    shape = replaced(data.shape, axis, (count + each - 1) // each)
    return te.compute(shape, element, name="pack_bits")
