"""The suite's rows for whole models: ResNets on one image, and MiniLM on 128 tokens."""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

import tedsl
from benchmarks.peers import Call, onnx_session
from tedsl import graph
from tedsl.cli.suite import command
from tedsl.tools import roofline, timing
from tedsl.tools.agreement import require_same
from tests.programs import models

Inputs = dict[str, np.ndarray]
# Twice the multiply-adds of the convolutions and products, by the textbook algorithms.
RESNET_FLOPS = {"resnet18": 2 * 1_814_073_344, "resnet50": 2 * 4_089_184_256}
MINILM_FLOPS = 2 * 6 * 128 * 384 * (4 * 384 + 2 * 1536 + 2 * 128)


def _weights(model: onnx.ModelProto) -> dict[str, Any]:
    import torch

    found = {x.name: torch.tensor(onnx.numpy_helper.to_array(x)) for x in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type == "Identity" and node.input[0] in found:
            found[node.output[0]] = found[node.input[0]]
    return found


def torch_resnet(model: onnx.ModelProto, inputs: Inputs) -> Call:
    """Eager, with channels last, in-place tails and the file's folded batch norms."""
    import torch
    from torch.nn import functional

    def laid_out(x: Any) -> Any:
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    def layer(node: onnx.NodeProto) -> Callable[..., Any]:
        given = {each.name: list(each.ints) for each in node.attribute}
        window = {"stride": given.get("strides"), "padding": given.get("pads", [])[:2]}
        return {
            "Conv": partial(functional.conv2d, **window),
            "MaxPool": partial(functional.max_pool2d, kernel_size=3, **window),
            "Relu": torch.relu_,
            "Add": torch.Tensor.add_,
            "GlobalAveragePool": partial(torch.mean, dim=(2, 3)),
            "Gemm": functional.linear,
        }.get(node.op_type, lambda x: x)

    values = {name: laid_out(weight) for name, weight in _weights(model).items()}
    steps = [(layer(node), list(node.input), node.output[0]) for node in model.graph.node]

    @torch.inference_mode()
    def forward() -> Any:
        known = {**values, "image": laid_out(torch.from_numpy(inputs["image"]))}
        for function, reads, writes in steps:
            known[writes] = function(*(known[name] for name in reads))
        return known[writes]

    return forward


def torch_minilm(model: onnx.ModelProto, inputs: Inputs) -> Call:
    """Eager, with PyTorch's fused attention."""
    import torch
    from torch.nn import functional

    weights = _weights(model)
    # The exporter renames the matrices, which come in this order in each layer.
    matrices = [
        weights[n.input[1]]
        for n in model.graph.node
        if n.op_type == "MatMul" and n.input[1] in weights
    ]
    names = [f"attention.self.{x}" for x in ("query", "key", "value")]
    names += ["attention.output.dense", "intermediate.dense", "output.dense"]
    ids, mask, kinds = map(torch.from_numpy, inputs.values())

    def norm(x: Any, name: str) -> Any:
        scale, shift = (weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return functional.layer_norm(x, scale.shape, scale, shift, 1e-12)

    def dense(x: Any, layer: int, n: int) -> Any:
        bias = weights[f"encoder.layer.{layer}.{names[n]}.bias"]
        return functional.linear(x, matrices[6 * layer + n].T, bias)

    @torch.inference_mode()
    def forward() -> Any:
        indices = {"word": ids, "token_type": kinds, "position": torch.arange(ids.shape[1])}
        rows = (weights[f"embeddings.{table}_embeddings.weight"][x] for table, x in indices.items())
        x = norm(sum(rows), "embeddings")
        for layer in range(6):
            heads = (dense(x, layer, n).unflatten(2, (12, 32)).transpose(1, 2) for n in range(3))
            y = functional.scaled_dot_product_attention(*heads, mask.bool()[:, None, None])
            y = dense(y.transpose(1, 2).flatten(2), layer, 3)
            x = norm(y.add_(x), f"encoder.layer.{layer}.attention.output")
            y = dense(functional.gelu(dense(x, layer, 4)), layer, 5)
            x = norm(y.add_(x), f"encoder.layer.{layer}.output")
        return x

    return forward


def _with_any_batch(path: Path) -> Path:
    model, twin = onnx.load(path), path.with_stem(f"{path.stem}-symbolic")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    del model.graph.value_info[:]
    onnx.save(model, twin)
    return twin


def _peak_memory(
    path: Path, run: Any, inputs: Inputs, static: bool, threads: int
) -> dict[str, int]:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(arrays := f"{folder}/inputs.npz", **inputs)
        run.save(saved := f"{folder}/model.tedsl")
        ways = {
            "tedsl, compiling": ["static" if static else "symbolic", path],
            "tedsl, from a saved file": ["saved", saved],
            "onnxruntime": ["onnxruntime", path],
        }
        start = [sys.executable, "-m", "benchmarks.peak_memory"]
        return {
            side: int(subprocess.check_output([*start, *way, arrays, str(threads)]))
            for side, way in ways.items()
        }


def run_model(name: str, args: argparse.Namespace) -> Iterator[dict[str, Any]]:
    static = not name.endswith("symbolic")
    if name.startswith("resnet"):
        depth = name.removesuffix("-symbolic")
        path = getattr(models, depth)() if static else _with_any_batch(getattr(models, depth)())
        inputs, in_torch, flops = models.image_inputs(), torch_resnet, RESNET_FLOPS[depth]
    else:
        path, inputs = models.minilm(), models.minilm_inputs()
        in_torch, flops = torch_minilm, MINILM_FLOPS
    start = time.perf_counter()
    shapes = {key: array.shape for key, array in inputs.items() if static}
    run = graph.build(graph.from_onnx(path, shapes), target=args.target)
    compiling = time.perf_counter() - start
    for n, threads in enumerate(command.threads_of(args)):
        # ONNX Runtime is the judge of the results even when it is not in the race.
        judge = partial(onnx_session(path, threads).run, None, inputs)
        calls = {"tedsl": partial(run, inputs)}
        if "torch" in args.peers:
            calls["torch"] = in_torch(onnx.load(path), inputs)
            sys.modules["torch"].set_num_threads(threads)
        if "onnxruntime" in args.peers:
            calls["onnxruntime"] = judge
        with timing.equal_threads(threads):
            require_same({"judge": judge(), **{side: f() for side, f in calls.items()}}, "judge")
            seconds = timing.time_calls(calls, command.method_of(args))
            result = {
                "name": name,
                "kind": "model",
                "threads": threads,
                "seconds": seconds,
                "compile_seconds": compiling,
                "flops": flops,
                "limit": "arithmetic",
                "roofline": flops / roofline.peak() / seconds["tedsl"],
            }
            if not (n or args.quick or args.no_memory):
                result["peak_memory"] = _peak_memory(path, run, inputs, static, threads)
            yield result
            if args.profile:
                print(tedsl.profile(run, inputs), end="\n\n")
