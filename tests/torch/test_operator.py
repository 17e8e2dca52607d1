"""`tedsl.torch.op` against PyTorch's own operators and checks."""

import copy
import doctest
import math
import pickle
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import tedsl
import topi
from tedsl import te

torch = pytest.importorskip("torch")
from tedsl.torch.memory import as_array, dense  # noqa: E402

close = torch.testing.assert_close


@tedsl.torch.op
def rms_norm(x, weight, eps=1e-6):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + eps) * weight


def theirs(x, weight, eps=1e-6):
    return torch.nn.functional.rms_norm(x, weight.shape, weight, eps)


def random(*shape, dtype=torch.float64):
    generator = torch.Generator().manual_seed(sum(shape))
    return torch.randn(shape, generator=generator, dtype=dtype).requires_grad_()


def assert_alike(ours, reference, *args, **options):
    """Equal results, and equal gradients for all that requires one."""
    inputs = [x for x in args if getattr(x, "requires_grad", False)]
    found, expected = ours(*args), reference(*args)
    head = random(*expected.shape, dtype=expected.dtype).detach()
    close(found, expected, **options)
    close(*(torch.autograd.grad(y, inputs, head) for y in (found, expected)), **options)


def test_results_and_gradients_are_pytorchs():
    assert_alike(rms_norm, theirs, random(3, 8), torch.nn.Parameter(random(8)))
    assert_alike(rms_norm, theirs, random(3, 8), random(8).detach(), 0.5)
    with torch.inference_mode():
        close(rms_norm(random(3, 8), weight=random(8)), theirs(random(3, 8), random(8)))


def test_the_backward_pass_has_a_backward_pass():
    assert torch.autograd.gradgradcheck(rms_norm, (random(3, 8), random(8)))


@pytest.mark.parametrize(
    "view", [lambda x: x.T, lambda x: x[1:, ::2], lambda x: x[2].expand(3, -1)], ids=range(3)
)
def test_strided_tensors(view):
    sine = tedsl.torch.op(lambda x: np.sin(x).sum(0))
    assert_alike(lambda x: sine(view(x)), lambda x: view(x).sin().sum(0), random(4, 6))


def test_no_tensor_is_copied_or_changed():
    total, x = tedsl.torch.op(lambda x: x[::64].sum()), torch.ones(512, 1024)
    for view in (x, x.T, x[:, 1::2], x.bfloat16()):
        total(view)
        tracemalloc.start()
        result, peak = total(view), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert result == view[::64].sum() and peak < 100_000
        assert as_array(dense(view)[0]).ctypes.data == view.data_ptr()
    x.resize_(1024, 1024)


def test_bfloat16():
    arguments = (random(*shape, dtype=torch.bfloat16) for shape in [(3, 8), (8,)])
    assert_alike(rms_norm, theirs, *arguments, rtol=0.03, atol=0.03)


def test_several_results_integers_lists_and_constants():
    @tedsl.torch.op
    def pick(parts, at, low, axis=None):
        joined = np.zeros(5)
        joined[:] = np.concatenate(parts, axis)
        return joined[at].clip(low, None), joined.argmax(), joined.sum()

    a, b, at = random(2), random(3), torch.tensor([4, 0, 4])
    picked, best, total = pick([a, b], at, -math.inf, axis=0)
    assert best == torch.cat([a, b]).argmax() and not best.requires_grad
    found = torch.autograd.grad(picked.sum() + total, [a, b])
    assert [x.tolist() for x in found] == [[2, 1], [1, 1, 3]]


def test_a_backward_pass_and_a_schedule_of_ones_own():
    scheduled = []

    @tedsl.torch.op(
        backward=lambda head, x, step: (head * 2, None),
        schedule=lambda y: scheduled.append(y.shape) or te.create_schedule(y),
    )
    def rounded(x, step):
        return np.round(x / step) * step

    x, step = random(4), torch.tensor(0.5, dtype=torch.float64, requires_grad=True)
    rounded(x, step).sum().backward()
    assert (x.grad.tolist(), step.grad, scheduled) == ([2] * 4, None, [(4,)])


def test_it_passes_opcheck():
    torch.library.opcheck(rms_norm, (random(3, 8), random(8)), {"eps": 0.5})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (topi.nn.softmax, (random(3, 4).T, 0)),
        (lambda *xs: (xs[0] @ xs[1], xs[0].argmax(1), xs[1][1::2]), (random(3, 4), random(4, 5))),
        (lambda x, y: x + y, (random(2, 1, dtype=torch.bfloat16), random(3, dtype=torch.bfloat16))),
        (lambda x: np.stack([row * n for n, row in enumerate(x)]), (random(3, 2),)),
        (lambda x: x[x > 0], (random(6).detach(),)),
        (lambda x: x * 2, (random(0, 3),)),
    ],
)
def test_other_operators_pass_opcheck(function, args):
    torch.library.opcheck(tedsl.torch.op(function), args)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_torch_compile_makes_one_graph_for_all_sizes(backend):
    total = tedsl.torch.op(tedsl.jit(lambda x, axes: x[1:].sum(axes), dynamic=True))

    def model(x, weight):
        return total(rms_norm(x.sin(), weight), (1,)) * 2

    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for rows in (3, 5):
            reference = lambda x, weight: theirs(x.sin(), weight)[1:].sum(1) * 2  # noqa: E731
            assert_alike(compiled, reference, random(rows, 8), random(8))


def test_a_module_that_holds_one_can_be_copied_and_pickled():
    module = torch.nn.Module()
    module.named, module.made = rms_norm, tedsl.torch.op(topi.exp)
    assert copy.deepcopy(module).made is module.made
    close(pickle.loads(pickle.dumps(module.made))(torch.zeros(2)), torch.ones(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: rms_norm(random(3, 8), random(7)), tedsl.ShapeError, "cannot broadcast"),
        (lambda: rms_norm(random(8), np.ones(8)), tedsl.DTypeError, "functools.partial"),
        (
            lambda: torch.func.jvp(lambda x: rms_norm(x, x), (torch.ones(2),), (torch.ones(2),)),
            tedsl.ArgumentError,
            "no forward mode",
        ),
        (lambda: rms_norm(1.0, 2.0), tedsl.ArgumentError, "at least one of PyTorch's tensors"),
        (lambda: rms_norm(random(8).to_sparse(), 1), tedsl.DTypeError, "dense tensors on the CPU"),
        (lambda: rms_norm(random(8) * 1j, 1), tedsl.DTypeError, "complex128"),
        (
            lambda: tedsl.torch.op(tedsl.jit(abs, inplace=True)),
            tedsl.ArgumentError,
            "cannot assign",
        ),
        (
            lambda: tedsl.torch.op(topi.exp, lambda head, x: head[1:])(random(3)).sum().backward(),
            tedsl.ShapeError,
            r"gradient of shape \(2,\) for an input of \(3,\)",
        ),
    ],
)
def test_mistakes(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_example_runs():
    example = doctest.DocTestParser().get_doctest(tedsl.torch.op.__doc__, {}, "op", None, 0)
    assert doctest.DocTestRunner().run(example) == (0, 5)


@pytest.mark.slow
def test_pytorch_is_optional():
    script = (
        "import sys; sys.modules['torch'] = None; from tedsl import *; import tedsl; tedsl.torch"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stderr.endswith("tedsl.torch needs PyTorch: pip install torch\n")


@pytest.mark.parametrize("count", [0, 3])
def test_vmap_and_the_gradients_of_torch_func(count):
    def layer(x, w):
        return x * x * w

    def results(f):
        each = torch.func.grad(lambda w, x: f(x, w).sum())
        return (
            torch.vmap(f, (1, None))(x, w),
            torch.vmap(each, (None, 1))(w, x),
            torch.func.jacrev(f)(w, w),
            torch.autograd.grad(torch.vmap(f, (1, None))(x, w).sum(), w),
        )

    x, w = torch.arange(4.0 * count).reshape(4, count), torch.arange(4.0, requires_grad=True)
    torch.testing.assert_close(results(tedsl.torch.op(layer)), results(layer))
