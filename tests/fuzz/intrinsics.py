"""Intrinsics of any small shape that copy or sum their one input, and so fit most loops."""

import itertools
from functools import cache

import numpy as np

from tedsl import te

MADE = {}
"""By name, as the source of a schedule refers to them."""


def for_loops(stage, loops):
    """The intrinsic that does what these loops would, if they are few and short."""
    reducing = [x.span.var in stage._stage.reducing for x in loops]
    extents = [x.extent for x in loops]
    if not all(isinstance(n, int) and 0 < n <= 8 for n in extents):
        return None
    kept = tuple(n for n, reduces in zip(extents, reducing, strict=True) if not reduces)
    summed = tuple(n for n, reduces in zip(extents, reducing, strict=True) if reduces)
    dtype = stage.op.output(0).dtype
    if dtype not in ("int32", "int64"):
        return None
    return _made(kept, summed or (1,) * bool(stage._stage.reduce), dtype)


@cache
def _made(kept, summed, dtype):
    a = te.placeholder(kept + summed, dtype, name="a")
    axes = [te.reduce_axis((0, n)) for n in summed]
    out = te.compute(kept, lambda *i: te.sum(a(*i, *axes), axis=axes) if axes else a(*i))
    type, lines = f"i{8 * np.dtype(dtype).itemsize}", []

    def emit(instruction):
        lines.append(f"%v{len(lines)} = {instruction}")
        return f"%v{len(lines) - 1}"

    def address(name, index):
        pointer = f"%{name}"
        for axis, place in enumerate(index):
            offset = emit(f"mul i64 %{name}{axis}, {place}")
            pointer = emit(f"getelementptr {type}, ptr {pointer}, i64 {offset}")
        return pointer

    for index in itertools.product(*map(range, kept + summed)):
        target = address("out", index[: len(kept)])
        value = emit(f"load {type}, ptr {address('a', index)}")
        if summed:
            value = emit(f"add {type} {value}, {emit(f'load {type}, ptr {target}')}")
        lines.append(f"store {type} {value}, ptr {target}")
    params = [
        param
        for name, rank in (("out", len(kept)), ("a", a.ndim))
        for param in (f"ptr %{name}", *(f"i64 %{name}{axis}" for axis in range(rank)))
    ]
    text = "\n".join([f"define void @f({', '.join(params)}) {{", *lines, "ret void", "}"])
    name = f"intrinsic{len(MADE)}"
    MADE[name] = te.intrinsic(out, [a], text, name=name)
    return MADE[name]
