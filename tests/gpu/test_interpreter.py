"""The interpreter on nvcc's PTX for samples/kernels.cu: as it is, and with faults planted in it."""

import struct
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.gpu.rig.driver import FakeDriver
from tests.gpu.rig.machine import launch
from tests.gpu.rig.memory import Traffic
from tests.gpu.rig.parsing import Fault, Module

PTX = (Path(__file__).parent / "rig" / "samples" / "kernels.ptx").read_text()
RNG = np.random.default_rng(0)
A, B = RNG.integers(-9, 9, (2, 32, 32)).astype("float32")
PIXELS = RNG.integers(0, 256, 4096).astype("uint8")


def run(name, grid, block, *args, ptx=PTX, shared=0, traffic=None):
    """The last array afterwards."""
    device, module, values = FakeDriver(memory=1 << 20), Module(ptx), []
    for arg in args:
        if isinstance(arg, np.ndarray):
            last, address = arg, device.allocate(arg.nbytes)
            device.write(address, arg.tobytes())
        values.append(struct.pack("i", arg) if isinstance(arg, int) else struct.pack("q", address))
    grid, block = ((*extents, 1, 1)[:3] for extents in (grid, block))
    launch(
        module.entry(name), module.variables, device.memory, grid, block, shared, values, traffic
    )
    return np.frombuffer(device.read(address, last.nbytes), last.dtype).reshape(last.shape)


def product(**options):
    return run("product", (2, 2), (16, 16), A, B, np.zeros_like(A), 32, **options)


def transpose(pitch=33, shared=33 * 32 * 4, **options):
    return run("transpose", [1], (32, 32), A, np.zeros_like(A), pitch, shared=shared, **options)


def shuffles(threads=64, **options):
    return run(
        "shuffles", [1], [threads], np.arange(64, dtype="i4"), np.zeros((64, 4), "i4"), **options
    )


def histogram(stride=1, **options):
    return run("histogram", [2], [32], PIXELS, np.zeros(7, "int32"), stride, **options)


def collatz(**options):
    return run("collatz", [1], [40], np.arange(1, 41, dtype="i4"), np.zeros(40, "i4"), **options)


def test_a_tiled_product_and_a_transpose():
    assert_array_equal(product(), A @ B)
    assert_array_equal(transpose(), A.T)


def test_shuffles_stay_within_their_segments():
    n = np.arange(64)
    wanted = [n ^ 5, np.where(n % 8 < 5, n + 3, n), np.where(n % 16 > 1, n - 2, n), n // 8 * 8 + 6]
    assert_array_equal(shuffles().T, wanted)


def test_atomic_sums_lose_nothing():
    assert_array_equal(histogram(), np.bincount(PIXELS[:64] % 7))


def test_threads_that_part_ways_keep_their_own_arrays():
    def visits(n, wanted):
        return 0 if n == 1 else (n % 8 == wanted) + visits(3 * n + 1 if n % 2 else n // 2, wanted)

    assert collatz().tolist() == [visits(n, n % 8) for n in range(1, 41)]


def test_integer_instructions():
    def signed(x, bits=32):
        return (x + 2 ** (bits - 1)) % 2**bits - 2 ** (bits - 1)

    def wanted(a, b):
        x, y, quotient = a % 2**32, b % 2**32, int(Fraction(a, b))
        both = (y << 32 | x).to_bytes(8, "little")
        return [
            *(quotient, a - quotient * b, a * b, x * y >> 32, a >> (b & 31)),
            *((32 - x.bit_length()) * 100 + y.bit_count(), signed(a >> 8, 8)),
            int.from_bytes([both[n] for n in (0, 5, 1, 6)], "little"),
            (y << 32 | x) << 7 >> 32 & 0xFFFFFFFF,
            min(a, b) if x < y else abs(int(Fraction(a, 2))),
        ]

    a, b = (
        RNG.integers(-(2**31), 2**31, (2, 96)) >> RNG.integers(0, 31, (2, 96)) | [[0], [1]]
    ).astype("i4")
    result = run("integers", [1], [96], a, b, np.zeros((96, 10), "int64"))
    assert result.tolist() == list(map(wanted, a.tolist(), b.tolist()))


def test_float_instructions_round_once():
    a, b = RNG.normal(0, 9, (2, 64)).astype("float32")
    a[:4], b[4] = [0.5, 1.5, -2.5, 3e9], np.nan
    third = a.astype("float64") / 3
    wanted = [
        *(a.astype("float64") * b - a * b, a / b, np.fmax(a, b), np.copysign(np.sqrt(abs(a)), b)),
        *(np.minimum(np.floor(a).astype("float64"), 2**31 - 1), np.rint(a), ~(a < b)),
        [float(Fraction(x) * 3 - Fraction(y)) for x, y in zip(third, a.tolist(), strict=True)],
    ]
    assert_array_equal(run("floats", [1], [64], a, b, np.zeros((64, 8))).T, wanted)


@pytest.mark.parametrize(("pitch", "conflicts"), [(33, 0), (34, 32), (32, 32 * 31)])
def test_bank_conflicts_are_counted(pitch, conflicts):
    transpose(pitch, 34 * 32 * 4, traffic=(traffic := Traffic()))
    assert traffic["bank conflicts"] == conflicts
    assert traffic["sectors"] == traffic["ideal sectors"] == 2 * A.nbytes // 32


def test_sectors_are_counted():
    histogram(32, traffic=(traffic := Traffic()))
    assert (traffic["sectors"], traffic["ideal sectors"]) == (64 + 2, 2 + 2)


FIRST_BARRIER, SECOND_BARRIER = "[%r7], %f8;\n\tbar.sync \t0;", "$L__BB0_3;\n\n\tbar.sync \t0;"
SOME = "setp.eq.s32 %p0, %r2, 3; @%p0 "
PLANTED = {
    "read before write": (product, FIRST_BARRIER, "[%r7], %f8;", "race in shared"),
    "write before read": (
        product,
        SECOND_BARRIER,
        "$L__BB0_3;",
        "race in shared.* writes what .* reads",
    ),
    "two threads write": (
        product,
        "[%r6], %f7",
        "[%r8], %f7",
        "race in shared.* writes what .* writes",
    ),
    "two blocks write": (product, "%r21, %ctaid.y", "%r21, 0", "race in global.* block . writes"),
    "divergent barrier": (
        product,
        FIRST_BARRIER,
        f"[%r7], %f8; {SOME}bar.sync 0; bar.sync 0;",
        "barrier is divergent",
    ),
    "early return": (
        product,
        FIRST_BARRIER,
        f"[%r7], %f8; {SOME}ret; bar.sync 0;",
        "barrier is divergent",
    ),
    "misaligned load": (product, "%f7, [%rd7]", "%f7, [%rd7+2]", "misaligned"),
    "misaligned vector": (shuffles, "[%rd8], {", "[%rd8+4], {", "16 bytes .* misaligned"),
    "read past the end": (
        product,
        "%f7, [%rd7]",
        "%f7, [%rd7+4]",
        "reads global memory out of range",
    ),
    "write before the start": (
        product,
        "[%rd12], %f12",
        "[%rd12+-4], %f12",
        "writes global .* range",
    ),
    "stray in shared": (product, "[%r6], %f7", "[%r6+4], %f7", "writes shared memory out of range"),
    "unwritten shared": (
        product,
        "st.shared.f32 \t[%r6], %f7;",
        "",
        "shared memory that is uninit",
    ),
    "unwritten local": (
        collatz,
        "st.local.v4.u32 \t[%rd1+16],",
        "st.local.v4.u32 [%rd1],",
        "uninit",
    ),
    "sum is not atomic": (
        histogram,
        "atom.global.add.u32 \t%r10, [%rd8], 1",
        "st.global.u32 [%rd8], 1",
        "race",
    ),
    "cached data is written": (
        histogram,
        "atom.global.add.u32 \t%r10, [%rd8], 1",
        "st.global.u8 [%rd6], 1",
        "read-only",
    ),
    "unknown instruction": (product, "fma.rn.f32", "fma.rz.f32", "does not know"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_a_planted_fault_is_caught(name):
    kernel, old, new, message = PLANTED[name]
    assert old in PTX
    with pytest.raises(Fault, match=message):
        kernel(ptx=PTX.replace(old, new, 1))


def test_a_launch_of_the_wrong_shape_is_caught():
    with pytest.raises(Fault, match="shuffle is divergent"):
        shuffles(threads=40)
    with pytest.raises(Fault, match="shared memory out of range"):
        transpose(shared=32 * 32 * 4)
