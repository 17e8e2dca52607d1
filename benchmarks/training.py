"""Forward and backward passes of `tedsl.torch.op` against PyTorch, and the cost of a small call.

python -m benchmarks.training

Eager PyTorch gets the faster of the plain formula and its own operator. `--no-compile` leaves out
`torch.compile`, which takes minutes.
"""

import statistics
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import tedsl
import topi
from benchmarks import races
from tedsl import te
from tedsl.tools import timing
from tedsl.tools.agreement import require_same
from tedsl.tools.reports import duration


class Layer(NamedTuple):
    ours: races.Function
    theirs: Sequence[races.Function]
    """The first is the one that `torch.compile` gets."""
    inputs: Sequence[np.ndarray]


def rms_norm() -> Layer:
    def ours(x, weight):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * weight

    def plain(x, weight):
        return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6) * weight

    def library(x, weight):
        return F.rms_norm(x, weight.shape, weight, 1e-6)

    return Layer(ours, [plain, library], [races.floats(1024, 1024), races.floats(1024)])


def cross_entropy() -> Layer:
    def ours(logits, labels):
        return (topi.logsumexp(logits, 1) - logits[np.arange(len(labels)), labels]).mean()

    labels = races.integers(4000, 256, dtype="int64")
    return Layer(ours, [F.cross_entropy], [races.floats(256, 4000), labels])


def depthwise_convolution() -> Layer:
    def ours(x, weight):
        return topi.nn.conv2d(x, weight, padding=1, groups=x.shape[1])

    def library(x, weight):
        return F.conv2d(x, weight, padding=1, groups=x.shape[1])

    return Layer(ours, [library], [races.floats(4, 64, 56, 56), races.floats(64, 1, 3, 3)])


def bilinear_warp() -> Layer:
    def ours(image, grid):
        height, width = image.shape[2:]

        def sample(n, c, i, j):
            x, y = (
                (grid[n, i, j, a] + 1) * ((size - 1) / 2) for a, size in enumerate((width, height))
            )
            left, top = te.floor(x), te.floor(y)

            def pixel(down, right):
                row = te.clamp(top.astype("int32") + down, 0, height - 1)
                return image[n, c, row, te.clamp(left.astype("int32") + right, 0, width - 1)]

            above, below = (pixel(d, 0) + (x - left) * (pixel(d, 1) - pixel(d, 0)) for d in (0, 1))
            return above + (y - top) * (below - above)

        return te.compute((*image.shape[:2], *grid.shape[1:3]), sample, name="warped")

    lines = np.linspace(-0.9, 0.9, 128, dtype="float32")
    grid = np.stack(np.meshgrid(lines, lines), -1) + races.floats(4, 128, 128, 2).clip(-3, 3) / 50
    # Away from the pixels' edges, where the gradient jumps and rounding would choose the side.
    places = (grid + 1) * 63.5
    grid = (np.floor(places) + (places % 1).clip(0.01, 0.99)) / 63.5 - 1
    library = partial(F.grid_sample, align_corners=True)
    return Layer(ours, [library], [races.floats(4, 8, 128, 128), grid])


def causal_attention() -> Layer:
    def plain(q, k, v):
        allowed = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
        return (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(~allowed, -torch.inf).softmax(-1) @ v

    def ours(q, k, v):
        return topi.nn.scaled_dot_product_attention(q, k, v, is_causal=True)

    library = partial(F.scaled_dot_product_attention, is_causal=True)
    return Layer(ours, [plain, library], [races.floats(1, 8, 512, 64, seed=n) for n in range(3)])


LAYERS = {
    make.__name__: make
    for make in (rms_norm, cross_entropy, depthwise_convolution, bilinear_warp, causal_attention)
}


def both_passes(function: races.Function, inputs: Sequence[np.ndarray]) -> Callable[[], object]:
    tensors = [torch.from_numpy(x).requires_grad_(x.dtype.kind == "f") for x in inputs]
    trained = [tensor for tensor in tensors if tensor.requires_grad]
    head = torch.from_numpy(np.asarray(races.floats(*function(*tensors).shape, seed=7)))

    def step() -> object:
        result = function(*tensors)
        return result.detach(), torch.autograd.grad(result, trained, head)

    return step


def race_layers(names: Sequence[str], method: timing.Method | None, compiles: bool) -> None:
    ratios = []
    for name, make in LAYERS.items():
        if names and not any(part in name for part in names):
            continue
        layer = make()
        functions = {f"eager {n}": function for n, function in enumerate(layer.theirs)}
        functions["tedsl"] = tedsl.torch.op(layer.ours)
        functions |= {"compiled": torch.compile(layer.theirs[0])} if compiles else {}
        sides = {side: both_passes(f, layer.inputs) for side, f in functions.items()}
        require_same({side: step() for side, step in sides.items()}, "eager 0", 1e-2)
        if method is None:
            print(f"{name:<24}right", flush=True)
            continue
        seconds = timing.time_calls(sides, method)
        own, compiled = seconds.pop("tedsl"), seconds.pop("compiled", None)
        ratios.append(min(seconds.values()) / own)
        beside = f", {compiled / own:.2f}x torch.compile" if compiled else ""
        print(f"{name:<24}{duration(own):>10}  {ratios[-1]:.2f}x eager{beside}", flush=True)
    if ratios:
        print(f"{statistics.geometric_mean(ratios):.2f} times eager PyTorch, as a geometric mean")


def race_calls(method: timing.Method | None) -> None:
    @torch.library.custom_op("benchmarks::add", mutates_args=())
    def theirs(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        return a + b

    theirs.register_autograd(lambda _, head: (head, head))
    ours = tedsl.torch.op(lambda a, b: a + b)
    for name, is_trained in (("call", False), ("call that records", True)):
        a, b = (torch.arange(8.0).requires_grad_(is_trained) for _ in range(2))
        assert torch.equal(ours(a, b), theirs(a, b))
        if method is None:
            print(f"{name:<24}right")
            continue
        own, other = timing.time_calls(
            {f: partial(f, a, b) for f in (ours, theirs)}, method
        ).values()
        print(f"{name:<24}{duration(own):>10}  {own / other:.2f} of the cost of a custom_op")


def main() -> None:
    parser = races.arguments(__doc__)
    parser.add_argument("--no-compile", action="store_true", help="leave out torch.compile")
    options = parser.parse_args()
    method = None if options.check else timing.QUICK if options.quick else timing.CAREFUL
    torch.set_num_threads(1)
    with timing.equal_threads(1):
        race_layers(options.names, method, not options.no_compile)
        if not options.names or "call" in options.names:
            race_calls(method)


if __name__ == "__main__":
    main()
