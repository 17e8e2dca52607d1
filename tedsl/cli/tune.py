"""The command line of `tedsl tune`."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.errors import ArgumentError
from tedsl.tools.timing import equal_threads
from tedsl.tuning.tune import tune


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s model [options]"  # After --shape, the model would be one more shape.
    add = parser.add_argument
    add("model", type=Path, help="an ONNX file")
    add("--seconds", type=float, default=60, help="the time budget (60)")
    add("--log", type=Path, metavar="FILE", help="the log to extend (MODEL.tuning.jsonl)")
    add(
        "--shape",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=SIZES",
        help="a symbolic size, as in batch=1, or an input's shape, as in image=1x3x224x224",
    )
    add("--threads", type=int, metavar="N", help="how many threads to tune for (all)")


def _shapes(words: list[str]) -> dict[str, Any]:
    shapes = {}
    for word in words:
        name, _, text = word.rpartition("=")
        sizes = text.replace(",", "x").removesuffix("x").split("x")
        if not name or not all(size.strip().isdecimal() for size in sizes):
            raise ArgumentError(f"--shape takes batch=1 or image=1x3x224x224, but got {word!r}")
        shapes[name] = int(text) if text.isdecimal() else tuple(map(int, sizes))
    return shapes


def _example(param: graph.Var) -> np.ndarray:
    """Random floats, or zeros, which are valid as indices."""
    kind = param.type_annotation
    if not isinstance(kind, graph.TensorType):
        raise ArgumentError(f"the input {param.name} is no tensor, so call tedsl.tune in Python")
    if not all(type(size) is int for size in kind.shape):
        raise ArgumentError(f"{param.name} has shape {kind.shape}; give its sizes with --shape")
    values = np.random.default_rng(0).uniform(0, 1, kind.shape)
    return values.astype(kind.dtype)


def main(args: argparse.Namespace) -> None:
    mod = graph.from_onnx(args.model, _shapes(args.shape))
    arrays = [_example(param) for param in mod["main"].params]
    log = args.log or args.model.with_suffix(".tuning.jsonl")
    with equal_threads(args.threads):
        tune(mod, *arrays, seconds=args.seconds, log=log)
    print(f"\nThe schedules are in {log}. Give it to `tedsl run --log`, or to graph.build as log=.")
