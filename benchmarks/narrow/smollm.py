"""SmolLM2-135M with its published weights, as an ONNX decoder that takes and gives its cache.

It is spelled as exported Llama models are: the cache is concatenated, the shared heads are
expanded and reshaped, and the keys are transposed.
"""

import warnings
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

from tests.programs.models import FOLDER

LAYERS, HEADS, SHARED_HEADS, HEAD_SIZE = 30, 9, 3, 64


def decoder(layers: int = LAYERS) -> Path:
    """The model with its first `layers` layers, for any batch, tokens and length of the past."""
    if (path := FOLDER / f"smollm2-{layers}.onnx").exists():
        return path
    stored = load_file(hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", "model.safetensors"))
    example = inputs(layers, past=3, tokens=2)
    names = list(example)
    axes = {name: {0: "batch", 2: "past"} for name in names[3:]}
    axes |= {name: {0: "batch", 1: "total" if "mask" in name else "tokens"} for name in names[:3]}
    FOLDER.mkdir(exist_ok=True)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Decoder(stored, layers).eval(),
            tuple(map(torch.from_numpy, example.values())),
            draft := path.with_suffix(".part"),
            input_names=names,
            output_names=["logits", *(n.replace("past_key_values", "present") for n in names[3:])],
            dynamic_axes=axes,
            dynamo=False,
        )
    return draft.replace(path)


def inputs(layers: int = LAYERS, past: int = 1024, tokens: int = 1) -> dict[str, np.ndarray]:
    """Random tokens after a random cache."""
    rng, shape = np.random.default_rng(0), (1, SHARED_HEADS, past, HEAD_SIZE)
    names = [f"past_key_values.{n}.{part}" for n in range(layers) for part in ("key", "value")]
    return {
        "input_ids": rng.integers(0, 49152, (1, tokens)),
        "attention_mask": np.ones((1, past + tokens), "int64"),
        "position_ids": np.arange(past, past + tokens)[None],
    } | {name: rng.standard_normal(shape, "float32") for name in names}


class _Decoder(nn.Module):
    def __init__(self, stored: dict[str, Tensor], layers: int) -> None:
        super().__init__()
        self.layers, self.weights = layers, nn.ParameterDict()
        for name, weight in stored.items():
            parts = name.split(".")[1:-1]
            if parts[0] != "layers" or int(parts[1]) < layers:
                self.weights["/".join(parts)] = weight.float()

    def forward(self, ids: Tensor, mask: Tensor, positions: Tensor, *cache: Tensor) -> list[Tensor]:
        table, present = self.weights["embed_tokens"], []
        x = nn.functional.embedding(ids, table)
        angles = positions[:, None, :, None] * 1e5 ** -torch.arange(0, 1, 2 / HEAD_SIZE)
        angles = torch.cat([angles, angles], -1)
        turn = angles.cos(), angles.sin()
        places = torch.arange(cache[0].shape[2] + ids.shape[1])
        hidden = (places > places[cache[0].shape[2] :, None]) | (mask[:, None, None] == 0)
        bias = torch.where(hidden, torch.finfo(x.dtype).min, 0.0)
        for n in range(self.layers):
            layer = f"layers/{n}"
            y = self.norm(x, f"{layer}/input_layernorm")
            y, *joined = self.attend(y, f"{layer}/self_attn", turn, bias, cache[2 * n : 2 * n + 2])
            x, present = x + y, present + joined
            y = self.norm(x, f"{layer}/post_attention_layernorm")
            gate, up = (self.dense(y, f"{layer}/mlp/{name}") for name in ("gate", "up"))
            x = x + self.dense(nn.functional.silu(gate) * up, f"{layer}/mlp/down")
        return [nn.functional.linear(self.norm(x, "norm"), table), *present]

    def norm(self, x: Tensor, name: str) -> Tensor:
        return self.weights[name] * (x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5))

    def dense(self, x: Tensor, name: str) -> Tensor:
        return nn.functional.linear(x, self.weights[f"{name}_proj"])

    def attend(
        self, x: Tensor, name: str, turn: tuple[Tensor, ...], bias: Tensor, past: tuple[Tensor, ...]
    ) -> tuple[Tensor, Tensor, Tensor]:
        batch, tokens, _ = x.shape

        def heads(part: str, count: int) -> Tensor:
            y = self.dense(x, f"{name}/{part}")
            return y.view(batch, tokens, count, HEAD_SIZE).transpose(1, 2)

        def rotated(y: Tensor) -> Tensor:
            half = HEAD_SIZE // 2
            return y * turn[0] + torch.cat([-y[..., half:], y[..., :half]], -1) * turn[1]

        def repeated(y: Tensor) -> Tensor:
            rows, count, length, size = y.shape
            wide = y[:, :, None].expand(rows, count, HEADS // SHARED_HEADS, length, size)
            return wide.reshape(rows, HEADS, length, size)

        keys = torch.cat([past[0], rotated(heads("k", SHARED_HEADS))], 2)
        values = torch.cat([past[1], heads("v", SHARED_HEADS)], 2)
        scores = rotated(heads("q", HEADS)) @ repeated(keys).transpose(2, 3) / HEAD_SIZE**0.5
        y = (scores + bias).softmax(-1) @ repeated(values)
        return self.dense(y.transpose(1, 2).reshape(batch, tokens, -1), f"{name}/o"), keys, values
