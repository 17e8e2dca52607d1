"""Run the node tests of the onnx package, and count the passed, refused, wrong and crashed.

    python -m tests.frontend.onnx.node_tests [REGEX] [--jobs 2] [--verbose]

Every input is given at run time, as the tests have it. The status is 1 if any crashes, or is
wrong with no excuse.
"""

import argparse
import re
import sys
import traceback
import warnings
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import cache

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from tedsl import graph
from tedsl.frontend.onnx import backend

VERDICTS = ("passed", "refused", "excused", "wrong", "crashed")
_EXCUSED = re.compile(
    "bernoulli|training_dropout(?!_zero)"  # They expect one generator's draw.
    "|dft_inverse"  # They expect NumPy's rounding error of 1.9e-7 where the result is 0.
    "|attention_4d_causal_fp16"  # They expect float16 between nodes, and two values are 2 ULP off.
)


def is_excused(name):
    return bool(_EXCUSED.search(name))


@cache
def cases():
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return {case.name: case for case in load_model_tests(kind="node")}


def _plain(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def assert_same(got, expected, rtol, atol):
    """Arrays have one dtype and shape, and close values; integers are equal."""
    if expected is None or isinstance(expected, list):
        assert type(got) is type(expected)
        assert len(got or ()) == len(expected or ())
        for pair in zip(got or (), expected or (), strict=True):
            assert_same(*pair, rtol, atol)
        return
    expected = np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape), (got.dtype, got.shape)
    if expected.dtype.name == "bfloat16":  # With the tolerance of the onnx package's own runner.
        np.testing.assert_allclose(*(x.astype(float) for x in (got, expected)), 2**-6, atol)
    elif expected.dtype.kind == "f":
        np.testing.assert_allclose(got, expected, rtol, atol)
    else:
        np.testing.assert_array_equal(got, expected)


def check(case):
    prepared = backend.prepare(case.model)
    for inputs, outputs in case.data_sets:
        got = prepared.run(list(map(_plain, inputs)))
        assert_same(list(got), list(map(_plain, outputs)), case.rtol, max(case.atol, 1e-7))


def verdict(case):
    try:
        check(case)
    except Exception as error:
        compared = isinstance(error, AssertionError) and _raised_in(error, "assert_same")
        word = "refused" if isinstance(error, graph.UnsupportedError) else "crashed"
        return "wrong" if compared else word, f"{type(error).__name__}: {error}"
    return "passed", ""


def _raised_in(error, function):
    return any(frame.name == function for frame in traceback.extract_tb(error.__traceback__))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="run only the names that match")
    parser.add_argument("--jobs", type=int, default=1, help="the number of processes")
    parser.add_argument("--verbose", action="store_true", help="also say why each is refused")
    args, counts = parser.parse_args(), Counter()
    chosen = [case for name, case in cases().items() if re.search(args.pattern, name)]
    with ProcessPoolExecutor(args.jobs) as pool:
        for case, (word, why) in zip(chosen, pool.map(verdict, chosen), strict=True):
            word = "excused" if word == "wrong" and is_excused(case.name) else word
            counts[word] += 1
            if word in ("wrong", "crashed") or (args.verbose and why):
                print(f"{word} {case.name}: {' '.join(why.split())[:400]}", flush=True)
    print(f"{len(chosen)} tests: " + ", ".join(f"{counts[word]} {word}" for word in VERDICTS))
    return int(counts["wrong"] + counts["crashed"] > 0)


if __name__ == "__main__":
    sys.exit(main())
