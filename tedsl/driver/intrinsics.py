"""Trying an intrinsic's code before a kernel relies on it.

A user's is tried in a copy of this process, as LLVM aborts on some text and bad code may crash.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from tedsl import host
from tedsl.driver import cache
from tedsl.driver.processes import CrashError, run_apart
from tedsl.errors import DefinitionError, TargetError
from tedsl.ir import (
    Buffer,
    CallIntrinsic,
    Const,
    Intrinsic,
    Load,
    Program,
    dtypes,
)
from tedsl.ir.serialize import to_json
from tedsl.lang.intrinsics import shape_of
from tedsl.runtime.kernel import Kernel
from tedsl.target import Target
from tedsl.target.instructions import is_shipped

_TRIALS = 24
_MARGIN = 3  # Around each row, so that no block is dense or aligned, and stray writes show.
_ROUNDINGS = 4

_passed: set[str] = set()


def check_intrinsic(
    intrinsic: Intrinsic, target: Target, compile: Callable[[Program], Kernel]
) -> None:
    """Raise unless it compiles, and does what it says wherever this machine can run the target."""
    if missing := [x for x in intrinsic.features if x not in target.features]:
        raise TargetError(
            f"the intrinsic {intrinsic.name} needs {', '.join(missing)}, which {target.name} lacks"
        )
    runs = target.triple == host.triple() and set(target.features) <= host.features()
    key = cache.key_of("intrinsic", to_json(intrinsic).decode(), repr(target), str(runs))
    if key not in _passed and not (cache.is_on() and cache.get(key)):
        try:
            trial = partial(_try, intrinsic, compile, runs)
            trial() if is_shipped(intrinsic) else run_apart(trial)
        except CrashError as crash:
            raise DefinitionError(
                f"the code of the intrinsic {intrinsic.name} could not be tried on {target.name}: "
                f"{crash}"
            ) from None
        if cache.is_on():
            cache.put(key, True)
    _passed.add(key)


def _try(intrinsic: Intrinsic, compile: Callable[[Program], Kernel], runs: bool) -> None:
    coded, described = _trials(intrinsic)
    kernels, random = [compile(coded)], np.random.default_rng(0)
    if not runs:
        return
    kernels.append(compile(described))
    limits = zip(intrinsic.buffers, (None, *intrinsic.limits), strict=True)
    samples = [_samples(random, buffer, ends) for buffer, ends in limits]
    for _, start, *inputs in zip(range(_TRIALS), *samples, strict=False):
        got, wanted = start.copy(), start.copy()
        for kernel, output in zip(kernels, (got, wanted), strict=True):
            kernel(*(array.reshape(-1) for array in (*inputs, output)))
        if len(wrong := np.argwhere(~_agree(intrinsic, got, wanted))):
            at = tuple(wrong[0])
            place = [*wrong[0][:-1].tolist(), int(at[-1]) - _MARGIN][1:]
            given = (
                f"\n  {buffer.name} = {np.array2string(_block(buffer, x), separator=', ')}"
                for buffer, x in zip(intrinsic.buffers, (start, *inputs), strict=True)
            )
            raise DefinitionError(
                f"the code of the intrinsic {intrinsic.name} does not do what its description "
                f"says: {intrinsic.target.buffer.name}{place} becomes {got[at]}, not {wanted[at]}, "
                f"given{''.join(given)}"
            )


def _padded(buffer: Buffer) -> tuple[int, ...]:
    """The shape of the array around a block. A leading axis gives a scalar a row too."""
    shape = [1, *shape_of(buffer)]
    return (*shape[:-1], shape[-1] + 2 * _MARGIN)


def _block(buffer: Buffer, array: np.ndarray) -> np.ndarray:
    return array[..., _MARGIN:-_MARGIN].reshape(shape_of(buffer))


def _samples(
    random: np.random.Generator, buffer: Buffer, limits: tuple[int, int] | None
) -> Iterator[np.ndarray]:
    """Small numbers first, which make a message easy to read. Then integers go to their ends."""
    shape, dtype = _padded(buffer), buffer.dtype
    low, high = (-9, 9) if dtypes.is_float(dtype) else limits or dtypes.limits(dtype)
    yield (
        random.integers(-3, 10, shape).clip(*np.clip([-3, 9], low, min(high, 2**62))).astype(dtype)
    )
    while True:
        if dtypes.is_float(dtype):
            yield random.normal(size=shape).astype(dtype)
        else:
            yield random.choice(np.array([low, high], dtype), shape)
            yield random.integers(low, high, shape, np.dtype(dtype).type, endpoint=True)


def _agree(intrinsic: Intrinsic, got: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Floats may be summed in any order, and be rounded once less."""
    dtype = intrinsic.target.dtype
    if not dtypes.is_float(dtype):
        return np.equal(got, wanted)
    terms = intrinsic.points // math.prod(shape_of(intrinsic.target.buffer))
    error = _ROUNDINGS * terms * 2.0 ** -dtypes.TABLE[dtype].fraction
    ours, theirs = got.astype(float), wanted.astype(float)
    # A small result may be what is left of terms as large as its neighbours.
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=1)
    return np.isclose(ours, theirs, error, error * scale, equal_nan=True)


def _trials(intrinsic: Intrinsic) -> tuple[Program, Program]:
    """One runs the code and one the description. In one program, bad code could undo them both."""
    shapes = [_padded(buffer) for buffer in intrinsic.buffers]
    output, *inputs = arrays = [
        Buffer(buffer.name, (Const(math.prod(shape)),), buffer.dtype)
        for buffer, shape in zip(intrinsic.buffers, shapes, strict=True)
    ]
    blocks = tuple(Load(array, (Const(_MARGIN),)) for array in arrays)
    strides = (math.prod(shape[n + 1 :]) for shape in shapes for n in range(1, len(shape)))
    call = CallIntrinsic(intrinsic, blocks, tuple(map(Const, strides)))
    trial = partial(Program, "trial", (*inputs, output), (output,), (), ())
    return trial(call), trial(call.described())
