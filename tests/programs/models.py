"""ONNX files of real networks, and inputs for them. Exports are kept in a temporary folder.

    path, inputs = minilm(), minilm_inputs(batch=1, tokens=128)

MiniLM is downloaded once (90 MB). The others are exported from PyTorch, with random weights.
"""

import os
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

FOLDER = Path(tempfile.gettempdir()) / "tedsl-models"
VOCABULARY = 1000


def minilm() -> Path:
    """A sentence encoder with symbolic batch and sequence."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs(batch: int = 1, tokens: int = 128) -> dict[str, np.ndarray]:
    """Random tokens. The first row is full, and the others end in padding."""
    rng = np.random.default_rng(0)
    lengths = np.array([tokens, *rng.integers(1, tokens + 1, batch - 1)])
    mask = (np.arange(tokens) < lengths[:, None]).astype("int64")
    ids = rng.integers(1000, 30000, (batch, tokens)) * mask
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}


def image_inputs(batch: int = 1, side: int = 224) -> dict[str, np.ndarray]:
    """The input of the ResNets and of `mobilenet`."""
    return {"image": np.random.default_rng(0).standard_normal((batch, 3, side, side), "float32")}


def token_inputs(batch: int = 1, tokens: int = 64) -> dict[str, np.ndarray]:
    """The input of `causal_transformer`."""
    return {"tokens": np.random.default_rng(0).integers(0, VOCABULARY, (batch, tokens))}


def resnet18(dynamo: bool = False) -> Path:
    """ResNet-18 on one image. `dynamo` chooses between PyTorch's two exporters."""
    return _exported("resnet18", _resnet18, image_inputs(), {}, dynamo)


def resnet50(dynamo: bool = False) -> Path:
    """ResNet-50 on one image."""
    return _exported("resnet50", _resnet50, image_inputs(), {}, dynamo)


def mobilenet(dynamo: bool = False) -> Path:
    """Inverted residuals with depthwise convolutions, squeeze-and-excite and hard-swish."""
    return _exported("mobilenet", _mobilenet, image_inputs(), {}, dynamo)


def causal_transformer(dynamo: bool = False) -> Path:
    """A small GPT with symbolic batch and sequence, of up to 256 tokens."""
    axes = {0: "batch", 1: "sequence"}
    return _exported("causal_transformer", _transformer, token_inputs(2), axes, dynamo)


def _exported(
    name: str, make: Callable[[], Any], inputs: dict[str, Any], axes: dict[int, str], dynamo: bool
) -> Path:
    path = FOLDER / f"{name}{'-dynamo' * dynamo}.onnx"
    if path.exists():
        return path
    import torch

    torch.manual_seed(0)
    network, ((key, example),) = make().eval(), inputs.items()
    for layer in network.modules():
        if isinstance(layer, torch.nn.Conv2d):
            torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        elif isinstance(layer, torch.nn.BatchNorm2d):
            layer.running_mean.uniform_(-0.2, 0.2)
            layer.running_var.uniform_(0.6, 1.0)
    options = {"dynamic_shapes": (axes,)} if dynamo else {"dynamic_axes": {key: axes}}
    FOLDER.mkdir(exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}.onnx")
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            (torch.from_numpy(example),),
            draft,
            input_names=[key],
            output_names=["logits"],
            dynamo=dynamo,
            external_data=False,
            verbose=False,
            **options,
        )
    return draft.replace(path)


def _conv_norm(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list[Any]:
    from torch import nn

    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [conv, nn.BatchNorm2d(outputs)]


def _joined(combine: Callable[[Any, Any], Any], main: list[Any], side: list[Any]) -> Any:
    """A layer that gives its input to two lists of layers, and combines their results."""
    from torch import nn

    class Joined(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.main, self.side = nn.Sequential(*main), nn.Sequential(*side)

        def forward(self, x: Any) -> Any:
            return combine(self.main(x), self.side(x))

    return Joined()


def _resnet18() -> Any:
    from torch import add, nn

    layers, inputs = [*_conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for outputs in (64, 64, 128, 128, 256, 256, 512, 512):
        stride = outputs // inputs
        main = [
            *_conv_norm(inputs, outputs, 3, stride),
            nn.ReLU(),
            *_conv_norm(outputs, outputs, 3),
        ]
        side = _conv_norm(inputs, outputs, 1, stride) if stride > 1 else []
        layers, inputs = [*layers, _joined(add, main, side), nn.ReLU()], outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000))


def _resnet50() -> Any:
    from torch import add, nn

    layers, inputs = [*_conv_norm(3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)], 64
    for width in [64] * 3 + [128] * 4 + [256] * 6 + [512] * 3:
        stride, outputs = 2 if inputs == 2 * width else 1, 4 * width
        main = [*_conv_norm(inputs, width, 1), nn.ReLU(), *_conv_norm(width, width, 3, stride)]
        main += [nn.ReLU(), *_conv_norm(width, outputs, 1)]
        side = _conv_norm(inputs, outputs, 1, stride) if inputs != outputs else []
        layers, inputs = [*layers, _joined(add, main, side), nn.ReLU()], outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2048, 1000))


def _mobilenet() -> Any:
    from torch import add, mul, nn

    layers, inputs = [*_conv_norm(3, 16, 3, 2), nn.Hardswish()], 16
    blocks = [(3, 16, 16, 2), (3, 72, 24, 2), (3, 88, 24, 1), (5, 96, 40, 2), (5, 240, 40, 1)]
    blocks += [(5, 120, 48, 1), (5, 288, 96, 2), (5, 576, 96, 1)]
    for size, wide, outputs, stride in blocks:
        gate = [nn.AdaptiveAvgPool2d(1), nn.Conv2d(wide, wide // 4, 1), nn.ReLU()]
        gate += [nn.Conv2d(wide // 4, wide, 1), nn.Hardsigmoid()]
        block = [*_conv_norm(inputs, wide, 1), nn.Hardswish()]
        block += [*_conv_norm(wide, wide, size, stride, wide), nn.ReLU6(), _joined(mul, gate, [])]
        block += _conv_norm(wide, outputs, 1)
        layers += [_joined(add, block, [])] if (stride, inputs) == (1, outputs) else block
        inputs = outputs
    layers += [*_conv_norm(96, 576, 1), nn.Hardswish(), nn.AdaptiveAvgPool2d(1), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(576, 1024), nn.Hardswish(), nn.Linear(1024, 1000))


def _transformer(width: int = 128, heads: int = 4, depth: int = 2) -> Any:
    import torch
    from torch import nn

    class Attention(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.project, self.mix = nn.Linear(width, 3 * width), nn.Linear(width, width)

        def forward(self, x: Any) -> Any:
            batch, tokens, _ = x.shape
            parts = self.project(x).split(width, dim=2)
            q, k, v = (part.view(batch, tokens, heads, -1).transpose(1, 2) for part in parts)
            y = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
            return self.mix(y.transpose(1, 2).reshape(batch, tokens, width))

    class Embedding(nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.words, self.places = nn.Embedding(VOCABULARY, width), nn.Embedding(256, width)

        def forward(self, tokens: Any) -> Any:
            return self.words(tokens) + self.places(torch.arange(tokens.shape[1]))

    layers = [Embedding()]
    for _ in range(depth):
        expand = [nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)]
        layers += [
            _joined(torch.add, [nn.LayerNorm(width), *b], []) for b in ([Attention()], expand)
        ]
    return nn.Sequential(*layers, nn.LayerNorm(width), nn.Linear(width, VOCABULARY))
