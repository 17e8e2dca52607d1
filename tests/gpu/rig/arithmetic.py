"""The PTX instructions that compute a value from values, after NVIDIA's description of the ISA.

`meaning` gives the type of the result, the types of the operands, and a function of arrays.
"""

import ctypes
import ctypes.util
import operator

import numpy as np

from tests.gpu.rig.parsing import Fault

_KINDS = {"b": "u", "u": "u", "s": "i", "f": "f"}
TYPES = {
    f"{letter}{bits}": np.dtype(f"{kind}{bits // 8}")
    for letter, kind in _KINDS.items()
    for bits in (8, 16, 32, 64)[letter == "f" :]
} | {"pred": np.dtype(bool)}
U32, BOOL = TYPES["u32"], TYPES["pred"]
_KNOWN = {"rn", "lo", "hi", "wide", "NaN", "l", "r", "wrap", "clamp"}
_ROUNDINGS = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}
_TESTS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_UNSIGNED_TESTS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
_PLAIN = {
    "add": np.add,
    "sub": np.subtract,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "copysign": lambda sign, size: np.copysign(size, sign),
}
_UNARY = {
    "neg": np.negative,
    "abs": np.abs,
    "not": np.invert,
    "sqrt": np.sqrt,
    "rcp": np.reciprocal,
}

_fma = ctypes.CFUNCTYPE(*[ctypes.c_double] * 4)(("fma", ctypes.CDLL(ctypes.util.find_library("m"))))


def meaning(opcode, modifiers):
    types = [TYPES[word] for word in modifiers if word in TYPES]
    words, type = [word for word in modifiers if word not in TYPES], types[0]
    if opcode == "cvt":
        return type, types[1:], _conversion(*types, words)
    if opcode == "setp" and len(words) == 1:
        return BOOL, [type] * 2, _comparison(words[0], type)
    if not _KNOWN.issuperset(words):
        raise Fault(f"the interpreter does not know {opcode}.{'.'.join(modifiers)}")
    bits = 8 * type.itemsize
    match opcode:
        case _ if opcode in _PLAIN:
            return type, [type] * 2, _PLAIN[opcode]
        case _ if opcode in _UNARY:
            return type, [type], _UNARY[opcode]
        case "mul" | "mad" if type.kind != "f":
            result, product = _product(type, words[0])
            if opcode == "mul":
                return result, [type] * 2, product
            return result, [type, type, result], lambda a, b, c: product(a, b) + c
        case "mul":
            return type, [type] * 2, np.multiply
        case "fma":
            return type, [type] * 3, _fused
        case "div" if type.kind == "f":
            return type, [type] * 2, np.divide
        case "div":
            return type, [type] * 2, lambda a, b: (a - _remainder(a, b)) // b
        case "rem":
            return type, [type] * 2, _remainder
        case "min" | "max":
            return type, [type] * 2, _extreme(opcode, type, "NaN" in words)
        case "selp":
            return type, [type, type, BOOL], lambda a, b, chosen: np.where(chosen, a, b)
        case "shl" | "shr":  # NumPy too shifts everything out by a large count.
            shift = np.left_shift if opcode == "shl" else np.right_shift
            return type, [type, U32], lambda a, n: shift(a, np.minimum(n, bits).astype(type))
        case "shf":
            return type, [type] * 3, lambda *operands: _funnel(*operands, *words)
        case "popc":
            return U32, [type], lambda a: np.bitwise_count(a).astype(U32)
        case "clz":
            return U32, [type], _leading_zeros
        case "bfe":
            return type, [type, U32, U32], _field
        case "bfi":
            return type, [type, type, U32, U32], _with_field
        case "prmt":
            return type, [type] * 3, _permuted
    raise Fault(f"the interpreter does not know {opcode}")


def _product(type, part):
    if part == "lo":
        return type, np.multiply
    bits = 8 * type.itemsize
    wide = np.dtype(f"{type.kind}{bits // 4}" if bits < 64 else object)
    if part == "wide":
        return wide, lambda a, b: a.astype(wide) * b.astype(wide)
    return type, lambda a, b: (a.astype(wide) * b.astype(wide) >> bits).astype(type)


def _remainder(a, b):
    if not b.all():
        raise Fault("an integer is divided by zero")
    return np.fmod(a, b)


def _fused(a, b, c):
    if a.dtype == np.float64:
        return np.frompyfunc(_fma, 3, 1)(a, b, c).astype(np.float64)
    # The product is exact in float64. If the sum is not, an odd one rounds the same way.
    product, c = a.astype(np.float64) * b, c.astype(np.float64)
    total = product + c
    part = total - product
    error = (product - (total - part)) + (c - part)
    if (inexact := np.abs(error) > 0).any():
        moved = np.nextafter(total, np.copysign(np.inf, error))
        total = np.where(inexact & (total.view(np.int64) & 1 == 0), moved, total)
    return total.astype(a.dtype)


def _extreme(opcode, type, keeps_nan):
    plain, skipping = (np.minimum, np.fmin) if opcode == "min" else (np.maximum, np.fmax)
    if type.kind != "f":
        return plain

    def extreme(a, b):
        of_zeros = np.where(np.signbit(a) == (opcode == "min"), a, b)
        return np.where(a == b, of_zeros, (plain if keeps_nan else skipping)(a, b))

    return extreme


def _comparison(name, type):
    if type.kind != "f":
        return _TESTS[_UNSIGNED_TESTS.get(name, name)]

    def compare(a, b):
        unordered = np.isnan(a) | np.isnan(b)
        if name in ("nan", "num"):
            return unordered == (name == "nan")
        return np.where(unordered, name.endswith("u"), _TESTS[name[:2]](a, b))

    return compare


def _conversion(result, source, words):
    if not {"rn", *_ROUNDINGS}.issuperset(words):
        raise Fault(f"the interpreter does not know cvt.{'.'.join(words)}")
    if not words or words == ["rn"]:
        return lambda a: a.astype(result)
    rounding = _ROUNDINGS[words[0]]
    if result.kind == "f":
        return lambda a: rounding(a).astype(result)
    low, high = np.iinfo(result).min, np.iinfo(result).max
    # A NaN gives 0, but the top bit alone if either type has 64 bits.
    wide = 8 in (result.itemsize, source.itemsize)
    of_nan = np.array(wide << 8 * result.itemsize - 1, f"u{result.itemsize}").view(result)

    def saturate(a):
        whole = rounding(a).astype(np.float64)
        inside = np.where(whole >= high, result.type(high), np.maximum(whole, low).astype(result))
        return np.where(np.isnan(a), of_nan, inside)

    return saturate


def _funnel(low, high, count, direction, mode):
    both = high.astype(np.uint64) << 32 | low
    count = count & 31 if mode == "wrap" else np.minimum(count, 32)
    return (both << count >> 32 if direction == "l" else both >> count).astype(U32)


def _leading_zeros(a):
    for step in (1, 2, 4, 8, 16, 32):
        a = a | a >> step
    return np.bitwise_count(~a).astype(U32)


def _field(a, start, length):
    spare = (8 * a.itemsize - length).astype(a.dtype)
    return a >> start.astype(a.dtype) << spare >> spare


def _with_field(field, a, start, length):
    start, one = start.astype(a.dtype), a.dtype.type(1)
    mask = ((one << length.astype(a.dtype)) - one) << start
    return a & ~mask | field << start & mask


def _permuted(a, b, selectors):
    both, result = b.astype(np.uint64) << 32 | a, 0
    for place in range(4):
        selector = selectors >> 4 * place
        byte = (both >> 8 * (selector & 7) & 255).astype(U32)
        result = result | np.where(selector & 8, (byte >> 7) * 255, byte) << 8 * place
    return result
