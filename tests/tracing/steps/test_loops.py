"""Python loops under `jit`: NumPy's answer, from code that does not grow with the rounds."""

import subprocess
import sys
import textwrap

import numpy as np
import pytest

import tedsl
import topi
from tedsl import te
from tedsl.driver import program_of
from tedsl.ir import Invoke, find
from tests.fuzz import numpy_loops
from tests.tracing.against_numpy import assert_same

WEIGHTS = np.random.default_rng(1).random((20, 6, 6)) / 6


def stencil(rounds, u, v):
    for _ in range(rounds):
        v[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
        u[1:-1] += v[2:] - v[:-2]


def sinkhorn(rounds, cost, start):
    f = start[0]
    for _ in range(rounds):
        g = -np.log(np.exp(f[:, None] - cost).sum(0))
        f = -np.log(np.exp(g - cost).sum(1))
    return f, g


def changing_numbers(rounds, u, source):
    for t in range(rounds):
        u[0] = source[t % 6] * 0.9**t
        u[1:] += np.sin(t) * u[:-1]


def every_round_kept(rounds, a, b):
    history = [a[0]]
    for _ in range(rounds):
        history.append(np.tanh(b @ history[-1] - 1))
    return history[::3], sum(history)


def captured_layers(rounds, x, _):
    for n in range(rounds):
        x = np.sin(x @ WEIGHTS[n % 20] + WEIGHTS[0])
    return x


def running_totals(rounds, x, y):
    for _ in range(rounds):
        x = np.cumsum(x, 1) / 6 + np.sort(y * x, 0)
    return x


def trimming(rounds, x, _):
    for _ in range(rounds):
        x = x - x[x > x.mean()].min() / 2
    return x


def cholesky(a):
    for i in range(len(a)):
        a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])
        a[i + 1 :, i] = (a[i + 1 :, i] - a[i + 1 :, :i] @ a[i, :i]) / a[i, i]


def sweeps(u):
    for _ in range(4):
        for i in range(1, len(u) - 1):
            u[i] = (u[i - 1] + u[i] + u[i + 1]) / 3
        u *= 0.5


def borders(u):
    old = u * 2
    new = old.copy()
    new[0], new[-1] = new[1], new[-2]
    new[:, 0] = new[::-1, 0]
    new[:, -1] = 1
    return old, new


def compared(function, *arrays, constants=(), dynamic=False):
    """The calls of the kernel's steps, once it has given NumPy's answer."""
    jitted, copies = tedsl.jit(function, inplace=True, dynamic=dynamic), [x.copy() for x in arrays]
    assert_same((jitted(*constants, *arrays), arrays), (function(*constants, *copies), copies))
    return find(Invoke, program_of(jitted.kernel(*constants, *arrays)).body)


def random(*shape):
    return np.random.default_rng(0).random(shape)


def bodies(calls):
    return {call.callee for call in calls}


@pytest.mark.parametrize(
    ("function", "dynamic"),
    [
        (stencil, False),
        (sinkhorn, False),
        (changing_numbers, False),
        (captured_layers, False),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                (every_round_kept, False),
                (running_totals, False),
                (stencil, True),
                (trimming, False),
            ]
        ),
    ],
)
def test_the_rounds_of_a_loop_share_their_code(function, dynamic):
    calls = compared(function, *random(2, 6, 6), constants=[24], dynamic=dynamic)
    assert 1 <= len(bodies(calls)) <= 6


def test_rounds_on_slices_of_changing_length_share_their_code():
    x = random(24, 24)
    assert len(bodies(compared(cholesky, x @ x.T + np.eye(24)))) <= 8


@pytest.mark.slow
def test_a_loop_within_a_loop():
    assert len(bodies(compared(sweeps, random(20, 300)))) <= 8


def test_a_small_write_does_not_copy_a_tensor_that_nothing_else_needs():
    calls = compared(borders, random(100, 100))
    assert sum(len(set(call.buffers)) < len(call.buffers) for call in calls) >= 2


def test_element_wise_rounds_stay_in_one_pass():
    def newton(a):
        x = a
        for _ in range(12):
            x = (x + a / x) / 2
        return x

    assert not compared(newton, random(50) + 1)


def test_what_a_round_requires_and_checks_still_holds():
    def walk(x, w, at):
        for _ in range(12):
            x = topi.matmul(w, x)[at] + 1
        return x

    jitted, w = tedsl.jit(walk, dynamic=True), np.eye(3)
    assert_same(jitted(np.zeros(3), w, np.array([2, 0, 1])), np.full(3, 12.0))
    with pytest.raises(tedsl.ShapeError, match="matmul"):
        jitted(np.zeros(3), w, np.array([0, 1]))
    with pytest.raises(tedsl.BoundsError):
        jitted(np.zeros(3), w, np.array([0, 1, 3]))


def test_the_gradient_of_a_loop_is_a_loop_too():
    def power(a, x):
        y = x
        for _ in range(16):
            y = a @ y
        return te.gradient(y.sum(), x)[0]

    a, x = random(4, 4), random(4)
    jitted = tedsl.jit(power)
    assert_same(jitted(a, x), np.linalg.matrix_power(a, 16).sum(0))
    assert 1 <= len(bodies(find(Invoke, program_of(jitted.kernel(a, x)).body))) <= 3


def test_a_new_process_lowers_nothing_and_a_saved_loop_runs(tmp_path):
    script = f"""
        import sys, numpy as np, tedsl
        def smooth(u):
            for _ in range(20):
                u = (u + np.roll(u, 1)) / 2
            return u
        x, jitted = np.arange(8.0), tedsl.jit(smooth)
        assert np.allclose(jitted(x), smooth(x))
        print("tedsl.tracing.steps.program" in sys.modules, "tedsl.lowering" in sys.modules)
        jitted.kernel(x).save({str(tmp_path / "loop.tedsl")!r})
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    assert subprocess.check_output(command, text=True).split() == ["True", "True"]
    assert subprocess.check_output(command, text=True).split() == ["False", "False"]
    assert_same(tedsl.load(tmp_path / "loop.tedsl")(np.ones(8)), np.ones(8))


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 20))]
)
def test_random_loops(seed):
    numpy_loops.fuzz(seed)
