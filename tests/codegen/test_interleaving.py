"""Interleaved data moves in whole vectors, which shuffles take apart and put together."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tedsl
from tedsl import te
from tests.codegen.assembly import shortest_loop_with
from tests.codegen.programs import TARGETS, X86, fenced

HASWELL = f"{X86} -mcpu=haswell"
BY_LANE = re.compile(r"pextr|pinsr|extractps|insertps|gather")


def rotated(channels, dtype, channel_inside, target):
    x = te.placeholder((te.var("n"), channels), dtype)
    y = te.compute(x.shape, lambda i, c: x[i, (c + 1) % channels] + x[i, 0])
    s = te.create_schedule(y)
    i, c = y.op.axis
    _, lane = s[y].vectorize(i, 32 // np.dtype(dtype).itemsize)
    s[y].unroll(c)
    s[y].reorder(*((lane, c) if channel_inside else (c, lane)))
    return tedsl.build(s, [x, y], target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("channels", "dtype"), [(2, "float32"), (3, "uint8"), (5, "int16")])
def test_records_are_read_and_written_within_their_arrays(channels, dtype, target):
    kernel = rotated(channels, dtype, channels == 3, target)
    for length in [1, 7, 8, 32, 33, 95]:
        x = np.random.default_rng(length).integers(0, 100, (length, channels)).astype(dtype)
        for side in "start", "end":
            out = fenced(np.zeros_like(x), side)
            kernel(fenced(x, side), out)
            assert_array_equal(out, np.roll(x, -1, 1) + x[:, :1])


@pytest.mark.parametrize("channel_inside", [False, True])
@pytest.mark.parametrize(("channels", "dtype"), [(2, "float32"), (3, "uint8"), (4, "uint8")])
def test_no_lane_is_moved_alone(channels, dtype, channel_inside):
    kernel = rotated(channels, dtype, channel_inside, HASWELL)
    assert not BY_LANE.search(shortest_loop_with(kernel, "vpaddb|vaddps"))


def test_nibbles_are_unpacked_in_vectors():
    packed = te.placeholder((te.var("n"),), "uint8")
    nibbles = te.compute(
        (2 * packed.shape[0],), lambda k: (packed[k // 2] >> (k % 2 * 4) & 15).astype("uint8")
    )
    s = te.create_schedule(nibbles)
    s[nibbles].vectorize(nibbles.op.axis[0], 32)
    loop = shortest_loop_with(tedsl.build(s, [packed, nibbles], HASWELL), "vpand")
    assert not BY_LANE.search(loop) and "vpsrlvq" not in loop
    kernel = tedsl.build(s, [packed, nibbles])
    for length in [1, 15, 16, 37]:
        data = np.random.default_rng(0).integers(0, 256, length, "uint8")
        assert_array_equal(kernel(fenced(data)), np.stack([data & 15, data >> 4], 1).ravel())


def test_a_strided_store_is_done_before_it_is_read_back():
    x = te.placeholder((16,), "int32")
    pairs = te.recurrence(
        (16, 2), "int32", lambda out, i, c: te.if_then_else(c == 0, x[i], out[i, 0] * 3)
    )
    s = te.create_schedule(pairs)
    s[pairs].vectorize(pairs.op.axis[0], 8)
    s[pairs].unroll(pairs.op.axis[1])
    data = np.arange(16, dtype="int32")
    assert_array_equal(tedsl.build(s, [x, pairs])(data), np.stack([data, 3 * data], 1))
