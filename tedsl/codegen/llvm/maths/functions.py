"""Each algorithm becomes one LLVM function per module and type, however often it is used."""

from collections.abc import Callable
from functools import partial
from itertools import zip_longest

from tedsl.codegen.llvm.maths.lanes import Float

Algorithm = Callable[..., Float]

_OUTLINED_BITS = 512
"""Wider vectors go through an outlined function in parts, which bounds the code to compile."""


def _call(algorithm: Algorithm, attributes: str, *args: Float) -> Float:
    caller, type = args[0].builder, args[0].value.type
    name = f"tedsl.maths.{algorithm.__name__}.{type.suffix}"
    if name not in caller.module:
        body = caller.module.function(name, type, [type] * len(args), attributes)
        # An inactive lane may be poison, and a branch on that would be undefined.
        body.ret(
            algorithm(*(Float(body, body.emit(type, f"freeze {p}")) for p in body.params)).value
        )
    return args[0].like(caller.call(name, type, *(arg.value for arg in args)))


def call_inlined(algorithm: Algorithm, *args: Float) -> Float:
    return _call(algorithm, "alwaysinline", *args)


def call_outlined(algorithm: Algorithm, *args: Float) -> Float:
    call, type = partial(_call, algorithm, "noinline"), args[0].value.type
    if not type.lanes:
        return call(*args)
    width = min(1 << (type.lanes - 1).bit_length(), _OUTLINED_BITS // type.bits)
    return in_parts(call, width, *args)


def in_parts(algorithm: Algorithm, width: int, *args: Float) -> Float:
    """Apply an algorithm to `width` lanes at a time. The last lane pads the last part."""
    builder, lanes = args[0].builder, args[0].value.type.lanes
    parts = []
    for start in range(0, lanes, width):
        picks = [min(lane, lanes - 1) for lane in range(start, start + width)]
        parts.append(algorithm(*(x.like(builder.shuffle(x.value, picks)) for x in args)).value)
    while len(parts) > 1:
        both = range(2 * parts[0].type.lanes)
        parts = [builder.shuffle(a, both, b) for a, b in zip_longest(parts[::2], parts[1::2])]
    return args[0].like(builder.shuffle(parts[0], range(lanes)))
