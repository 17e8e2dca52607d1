"""Kernels for Arm run under QEMU, and give the bits that this machine gives with that schedule."""

import numpy as np
import pytest

import schedules
import tedsl
import topi
from tedsl import te
from tedsl.target import parse_target
from tests.promises.examples import FORMULAS, assert_close
from tests.runtime.c_programs import run_c

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 67, 67)).astype("float32")
WIDE = np.float32([*(A[0] * 1e3), np.nan, np.inf, -np.inf, 3e9, -1e19, 0.5, -0.0, 1e-40])
BYTES = RNG.integers(-128, 128, (19, 35)).astype("int8")
IMAGE, TAPS = A[:32, :18].reshape(1, 4, 12, 12).copy(), B[:8, :36].reshape(8, 4, 3, 3).copy()

# A function, its arguments, and NumPy's result where that is defined and short to write.
CASES = {
    **{name: case for name, case in FORMULAS.items() if name != "argwhere"},
    "large_product": (topi.matmul, [A, B], A @ B),
    "convolution": (topi.nn.conv2d, [IMAGE, TAPS], None),
    "doubles": (lambda x: te.tanh(x) + te.exp(x) * te.cos(x), [A.astype("float64")], None),
    "halves": (lambda x: x * x + 1, [A.astype("float16")], A.astype("e") * A.astype("e") + 1),
    "sorted": (topi.sort, [A[:3].copy()], np.sort(A[:3])),
    "largest": (lambda x: topi.argmax(x, 1), [BYTES], BYTES.argmax(1)),
    "integers": (lambda x: x // 7 * x + (x >> 2), [BYTES], BYTES // 7 * BYTES + (BYTES >> 2)),
    "byte_products": (
        lambda x: topi.matmul(x.astype("int32"), topi.transpose(x).astype("int32")),
        [BYTES],
        BYTES.astype("int32") @ BYTES.T,
    ),
    **{
        f"{dtype}_of_{n}": (lambda x, dtype=dtype: x.astype(dtype), [WIDE[-n:]], None)
        for dtype, n in [("int8", 3), ("uint8", 7), ("int8", 11), ("uint64", 75), ("int32", 75)]
    },
}
_FILES = r"""
    static void *load(const char *name) {
        void *memory = calloc(1 << 20, 1);
        FILE *file = fopen(name, "rb");
        if (file && fread(memory, 1, 1 << 20, file)) fclose(file);
        return memory;
    }
    static void save(const char *name, void *memory, size_t size) {
        FILE *file = fopen(name, "wb");
        fwrite(memory, 1, size, file), fclose(file);
    }
"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """For each case, what Arm computed and what this machine did. One program runs them all."""
    folder, lines, here = tmp_path_factory.mktemp("arm"), [], {}
    rounding = "" if parse_target().has_fma else " -fma=off"
    arm = f"llvm -mtriple=aarch64-linux-gnu -mcpu=neoverse-n1{rounding}"
    for name, (function, arrays, _) in CASES.items():
        inputs = [te.placeholder(array.shape, array.dtype) for array in arrays]
        s = schedules.auto(output := function(*inputs), arm)
        tedsl.build(s, [*inputs, output], arm, name).export(folder / name)
        if name == "byte_products":  # Its schedule uses Arm's sdot, and integers are exact in any.
            s = schedules.auto(output)
        here[name] = tedsl.build(s, [*inputs, output], f"llvm{rounding}")(*arrays)
        for n, array in enumerate(arrays):
            array.tofile(folder / f"{name}.{n}")
        loads = "".join(f'load("{name}.{n}"), ' for n in range(len(arrays)))
        lines.append(
            f'tedsl_{name}_set_num_threads(3); out = load("");'
            f"if (tedsl_{name}({loads}out)) return 1;"
            f'save("{name}.out", out, {here[name].nbytes});'
        )
    run_c(folder, "\n".join(["void *out;", *lines]), _FILES, arm=True)
    return {
        name: (np.fromfile(folder / f"{name}.out", ours.dtype).reshape(ours.shape), ours)
        for name, ours in here.items()
    }


def test_arm_gives_the_same_bits(results):
    for name, (theirs, ours) in results.items():
        np.testing.assert_array_equal(theirs, ours, name, strict=True)
        if (expected := CASES[name][2]) is not None:
            assert_close(theirs, expected)
