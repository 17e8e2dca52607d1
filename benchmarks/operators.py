"""Operators that order, join or repeat elements, beside NumPy or ONNX Runtime, on one thread.

    python -m benchmarks.operators [REGEX] [--rounds 3]

Each row prints the CPU seconds of its build, and the peer's time over tedsl's. Results are checked.
Set TEDSL_CACHE_MB=0 to time cold builds.
"""

import argparse
import re
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

import tedsl
import topi
from benchmarks.peers import onnx_session
from tedsl import graph


class Race(NamedTuple):
    ours: Callable[..., Any]
    peer: Callable[..., Any]
    arrays: list[np.ndarray]


def normal(*shape: int, dtype: str = "float32") -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def in_numpy(ours: Any, peer: Any, *shapes: tuple[int, ...], dynamic: bool = False) -> Race:
    return Race(tedsl.jit(ours, dynamic=dynamic), peer, [normal(*shape) for shape in shapes])


def in_onnx(text: str, *arrays: np.ndarray, **weights: Any) -> Race:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 19]> g {text}')
    for name, weight in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.asarray(weight), name))
    session, names = onnx_session(model.SerializeToString(), 1), [x.name for x in model.graph.input]

    def peer(*given: np.ndarray) -> Any:
        first, *rest = session.run(None, dict(zip(names, given, strict=True)))
        return (first, *rest) if rest else first

    return Race(graph.build(graph.from_onnx(model)), peer, list(arrays))


def suppression() -> Race:
    corners = abs(normal(1, 8400, 2)) * 300
    return in_onnx(
        """(float[1, 8400, 4] b, float[1, 80, 8400] s) => (y) {
            y = NonMaxSuppression(b, s, m, i, t) }""",
        np.concatenate([corners, corners + 50], 2),
        normal(1, 80, 8400),
        m=[100],
        i=np.float32([0.5]),
        t=np.float32([3.5]),
    )


def padding(mode: str) -> Race:
    ours = partial(topi.nn.pad, pad_width=[(3, 3)] * 2, pad_mode=mode)
    return in_numpy(ours, partial(np.pad, pad_width=3, mode=mode), (500, 500), dynamic=True)


def joined(count: int, shape: tuple[int, ...], axis: int) -> Race:
    return in_numpy(
        lambda *xs: topi.concatenate(xs, axis),
        lambda *xs: np.concatenate(xs, axis),
        *[shape] * count,
    )


def stacked_slices(library: Any, x: Any) -> Any:
    return library.stack([x[n * 7 % 400] for n in range(400)])


_IMAGE = "(float[1, 8, h, w] x) => (y)"
ROWS: dict[str, tuple[Callable[[], Race], float | None]] = {  # With the ratio aimed at, if any.
    "sort of 1M": (lambda: in_numpy(topi.sort, np.sort, (10**6,)), 0.5),
    "sort of 1,000 rows of 100": (lambda: in_numpy(topi.sort, np.sort, (1000, 100)), None),
    "argsort of 1M": (
        lambda: in_numpy(topi.argsort, partial(np.argsort, stable=True), (10**6,)),
        1,
    ),
    "top 50 of 50,000": (
        lambda: in_onnx(
            "(float[1, 50000] x) => (y, z) { y, z = TopK(x, k) }", normal(1, 50000), k=[50]
        ),
        0.7,
    ),
    "suppression": (suppression, 0.7),
    "transposed convolution": (
        lambda: in_onnx(
            """(float[1, 256, 16, 16] x) => (y) {
                y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1]>(x, w) }""",
            normal(1, 256, 16, 16),
            w=normal(256, 128, 4, 4) / 32,
        ),
        0.7,
    ),
    "oversized window": (
        lambda: in_onnx(
            """(float[1, 320, 7, 7] x) => (y) {
                t = Conv(x, w)
                y = AveragePool<kernel_shape = [1280, 1280], strides = [1280, 1280],
                                ceil_mode = 1>(t) }""",
            normal(1, 320, 7, 7),
            w=normal(1280, 320, 1, 1) / 16,
        ),
        0.7,
    ),
    "27 pieces joined": (partial(joined, 27, (128, 64), 1), 0.7),
    "300 arrays joined": (partial(joined, 300, (100,), 0), 0.7),
    "400 slices stacked": (
        lambda: in_numpy(partial(stacked_slices, topi), partial(stacked_slices, np), (400, 64)),
        0.7,
    ),
    "symbolic tile": (
        lambda: in_onnx("(float[h, w] x) => (y) { y = Tile(x, n) }", normal(300, 300), n=[2, 2]),
        0.7,
    ),
    "symbolic nearest resize": (
        lambda: in_onnx(
            f"{_IMAGE} {{ y = Resize(x, , s) }}", normal(1, 8, 150, 150), s=np.float32([1, 1, 2, 2])
        ),
        0.7,
    ),
    "symbolic reflect padding": (partial(padding, "reflect"), 0.7),
    "symbolic wrap padding": (partial(padding, "wrap"), 0.7),
    "256 Fourier transforms of 1,024": (
        lambda: in_numpy(
            topi.dft,
            lambda x: np.fft.fft(x.view("complex64"), axis=1).view("float32"),
            (256, 1024, 2),
        ),
        None,
    ),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run only the rows that match")
    parser.add_argument("--rounds", type=int, default=3, help="how often each side is timed")
    args = parser.parse_args()
    print(f"{'':34}{'build, s':>9}{'time, us':>10}{'ratio':>7}{'target':>8}")
    for name in filter(re.compile(args.pattern).search, ROWS):
        make, target = ROWS[name]
        start = time.process_time()
        ours, peer, arrays = make()
        ours(*arrays)
        built = time.process_time() - start
        result = tedsl.bench(
            ours, *arrays, against=peer, threads=1, rounds=args.rounds, tolerance=1e-3
        )
        figures = f"{built:9.1f}{result.seconds * 1e6:10.0f}{result.speedup:7.2f}"
        print(f"{name:34}{figures}{target or '':8}", flush=True)


if __name__ == "__main__":
    main()
