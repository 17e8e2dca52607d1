"""An output that is also an input: nothing is copied if that is safe, and the answer is NumPy's."""

import mmap
import pickle
import random
import sys
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import schedules
import tedsl
import topi
from tedsl import te
from tests.runtime.test_calls import Exported

RNG = np.random.default_rng(0)
either_sizes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "symbolic"])


def allocated_by(call):
    """The most bytes that NumPy holds at once during a second call."""
    call()
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def adam(weight, mean, square, gradient):
    mean = 0.9 * mean + 0.1 * gradient
    square = 0.99 * square + 0.01 * gradient * gradient
    return weight - 0.5 * mean / (square**0.5 + 1e-3), mean, square


@pytest.mark.parametrize(
    ("shape", "dynamic"), [((100_003,), False), ((301, 333), False), ((100_003,), True)]
)
def test_adam_updates_three_arrays_without_a_copy(shape, dynamic):
    *state, gradient = RNG.random((4, *shape), "float32")
    expected = adam(*adam(*state, gradient), gradient)
    step = tedsl.jit(adam, dynamic=dynamic)
    assert allocated_by(lambda: step(*state, gradient, out=tuple(state))) < 10_000
    assert_allclose(state, expected, rtol=1e-4, atol=1e-5)


def write_row(cache, row, at):
    return te.scatter(cache, row.shape, lambda j: ((at[()], j), row[j]))


@either_sizes
@pytest.mark.parametrize("way", ["jit", "plain schedule", "saved", "dlpack"])
def test_a_row_scattered_into_a_cache_touches_only_that_row(way, dynamic):
    """Reading a page of a new mapping would make it resident."""
    memory = mmap.mmap(-1, 16 << 20)
    cache = np.frombuffer(memory, "float32").reshape(4096, 1024)
    row, at = RNG.random(1024, "float32"), np.array(77)
    schedule = te.create_schedule if way == "plain schedule" else None
    kernel = tedsl.jit(write_row, schedule, dynamic).kernel(cache, row, at)
    kernel = pickle.loads(pickle.dumps(kernel)) if way == "saved" else kernel
    given = Exported(cache) if way == "dlpack" else cache
    assert allocated_by(lambda: kernel(given, row, at, given)) < 10_000
    if sys.platform == "linux":
        assert resident_bytes(cache.ctypes.data) <= 4 << 20
    assert_array_equal(cache[77], row)
    assert np.count_nonzero(cache) == np.count_nonzero(row)
    with pytest.raises(tedsl.BoundsError, match="4096"):
        kernel(given, row, np.array(4096), given)


def resident_bytes(address):
    with open("/proc/self/smaps") as file:
        mapping = file.read().split(f"\n{address:x}-")[1]
    return int(mapping.split("Rss:")[1].split()[0]) << 10


def test_a_later_call_in_place_runs_no_python():
    x = np.zeros(64, "float32")
    kernel, events = tedsl.jit(lambda a, b: a + b + 1).kernel(x, x), []
    kernel(x, x, x)
    sys.setprofile(lambda frame, event, _: events.append(event))
    kernel(x, x, x)
    sys.setprofile(None)
    assert "call" not in events and (x == 3).all()


def swapped(a, b):
    return b + 1, a * 2


def shifted(step):
    return lambda x: te.compute(x.shape, lambda i, j: x[i, (j + step) % x.shape[1]] + 1)


def reads_old_rows(x):
    return te.scatter(x, x.shape, lambda i, j: ((x.shape[0] - 1 - i, j), x[i, j]), "add")


UNSAFE = {
    "transpose": (topi.transpose, np.transpose),
    "flip": (lambda x: topi.flip(x, 0), np.flipud),
    "left": (shifted(1), lambda x: np.roll(x, -1, 1) + 1),
    "right": (shifted(-1), lambda x: np.roll(x, 1, 1) + 1),
    "square": (lambda x: topi.matmul(x, x), lambda x: x @ x),
    "first row": (
        lambda x: te.compute(x.shape, lambda i, j: x[i, j] - x[0, j]),
        lambda x: x - x[0],
    ),
    "centred": (lambda x: x - topi.max(x, 1, True), lambda x: x - x.max(1, keepdims=True)),
    "running": (lambda x: topi.cumsum(x, 0), lambda x: x.cumsum(0)),
    "scatter": (reads_old_rows, lambda x: x + x[::-1]),
}


@either_sizes
@pytest.mark.parametrize("name", UNSAFE)
def test_whatever_is_read_the_answer_is_numpys(name, dynamic):
    function, oracle = UNSAFE[name]
    x = RNG.integers(-9, 9, (37, 37))
    expected = oracle(x.copy())
    tedsl.jit(function, dynamic=dynamic)(x, out=x)
    assert_array_equal(x, expected)


def test_outputs_may_take_the_places_of_any_inputs():
    kernel = tedsl.jit(swapped).kernel(*np.zeros((2, 50)))
    for first, second in [(0, 1), (1, 0), (0, 2), (2, 0), (1, 2), (2, 1), (2, 3), (0, 1)]:
        for other in 0, 1:
            arrays = list(RNG.random((4, 50)))
            expected = swapped(arrays[0], arrays[other])
            assert_array_equal(
                kernel(arrays[0], arrays[other], arrays[first], arrays[second]), expected
            )


def test_an_output_that_also_overlaps_another_input_in_part_is_computed_apart():
    kernel = tedsl.jit(topi.add).kernel(*np.zeros((2, 40)))
    for other in slice(0, 40), slice(2, 42), slice(0, 80, 2), slice(1, 41):
        memory = np.arange(80.0)
        expected = memory[1:41] + memory[other]
        assert_array_equal(kernel(memory[1:41], memory[other], memory[1:41]), expected)


def test_the_same_memory_as_another_dtype_or_shape_is_computed_apart():
    x = np.arange(6, dtype="int32")
    assert tedsl.jit(lambda v: v.astype("float32"))(x, out=x.view("float32")).tolist() == [
        *range(6)
    ]
    x = np.arange(6).reshape(2, 3)
    assert tedsl.jit(topi.transpose)(x, out=x.reshape(3, 2)).tolist() == [[0, 3], [1, 4], [2, 5]]


@pytest.mark.parametrize("seed", range(30))
def test_a_stencil_under_any_schedule_gives_the_same_in_place(seed):
    rng = random.Random(seed)
    rows, columns = (rng.choice([size, te.var("n")]) for size in (9, 13))
    down, right = (rng.choice([-1, 0, 0, 1]) for _ in range(2))
    x = te.placeholder((rows, columns), "int32")
    near = te.compute(
        x.shape,
        lambda i, j: x[te.clamp(i + down, 0, rows - 1), te.clamp(j + right, 0, columns - 1)],
    )
    y = te.compute(x.shape, lambda i, j: 3 * x[i, j] + near[i, j])
    s = schedules.auto(y) if seed % 10 == 0 else te.create_schedule(y)
    if seed % 10:
        loops = list(s[y].tile(*y.op.axis, rng.choice([1, 2, 4]), rng.choice([1, 4])))
        rng.shuffle(loops)
        s[y].reorder(*loops)
        if rng.random() < 0.5:
            s[near].compute_inline()
        else:
            s[near].compute_at(s[y], rng.choice(loops[:-1]))
        if rng.random() < 0.3:
            s[y].parallel(loops[0])
    data = RNG.integers(0, 99, (9, 13), "int32")
    expected = 3 * data + np.pad(data, 1, "edge")[1 + down :][:9, 1 + right :][:, :13]
    assert_array_equal(tedsl.build(s, [x, y])(data, data), expected)
