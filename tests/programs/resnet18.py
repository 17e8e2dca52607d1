"""ResNet-18 written with the graph API, and the same network in plain PyTorch."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.graph import nn

Weights = Mapping[str, np.ndarray]
STATISTICS = ("weight", "bias", "running_mean", "running_var")
BLOCKS = [
    (f"layer{layer}.{block}", 2 if layer > 1 and block == 0 else 1)
    for layer in (1, 2, 3, 4)
    for block in (0, 1)
]


def resnet18(weights: Weights, shape: tuple[Any, ...] = (1, 3, 224, 224)) -> graph.Module:
    """The network from images to logits. `weights` has the names of a PyTorch state dict."""

    def conv_norm(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        weight = weights[f"{conv}.weight"]
        x = nn.conv2d(x, graph.const(weight), (stride, stride), padding=weight.shape[-1] // 2)
        return nn.batch_norm(x, *(graph.const(weights[f"{norm}.{s}"]) for s in STATISTICS))[0]

    image = graph.var("image", shape)
    x = nn.relu(conv_norm(image, "conv1", "bn1", 2))
    x = nn.max_pool2d(x, pool_size=(3, 3), strides=(2, 2), padding=(1, 1))
    for name, stride in BLOCKS:
        y = nn.relu(conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride))
        y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
        if stride > 1:
            x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = nn.relu(y + x)
    x = nn.batch_flatten(nn.global_avg_pool2d(x))
    x = nn.bias_add(nn.dense(x, graph.const(weights["fc.weight"])), graph.const(weights["fc.bias"]))
    return graph.Module.from_expr(graph.Function([image], x))


def torch_resnet18(weights: Weights) -> Any:
    """The same network in eager PyTorch, as a function from an array to an array."""
    import torch
    from torch.nn import functional

    state = {name: torch.tensor(array) for name, array in weights.items()}

    def conv_norm(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        weight = state[f"{conv}.weight"]
        gamma, beta, mean, variance = (state[f"{norm}.{s}"] for s in STATISTICS)
        x = functional.conv2d(x, weight, stride=stride, padding=weight.shape[-1] // 2)
        return functional.batch_norm(x, mean, variance, gamma, beta)

    @torch.inference_mode()
    def forward(image: np.ndarray) -> np.ndarray:
        x = conv_norm(torch.from_numpy(image), "conv1", "bn1", 2).relu_()
        x = functional.max_pool2d(x, 3, 2, 1)
        for name, stride in BLOCKS:
            y = conv_norm(x, f"{name}.conv1", f"{name}.bn1", stride).relu_()
            y = conv_norm(y, f"{name}.conv2", f"{name}.bn2")
            if stride > 1:
                x = conv_norm(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
            x = y.add_(x).relu_()
        return functional.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"]).numpy()

    return forward


def pretrained_weights() -> Weights:
    """ImageNet weights from the Hugging Face hub (45 MB, downloaded once)."""
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    return load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))


def random_weights(widths: tuple[int, ...] = (64, 128, 256, 512), classes: int = 1000) -> Weights:
    """Weights that keep activations near 1, for a network with these channels in each layer."""
    rng, weights = np.random.default_rng(0), {}

    def add(conv: str, norm: str, inputs: int, outputs: int, size: int) -> None:
        shape = (outputs, inputs, size, size)
        weights[f"{conv}.weight"] = rng.normal(0, (inputs * size * size) ** -0.5, shape)
        for statistic, centre in zip(STATISTICS, (1, 0, 0, 1), strict=True):
            weights[f"{norm}.{statistic}"] = rng.uniform(centre - 0.2, centre + 0.2, outputs)

    add("conv1", "bn1", 3, inputs := widths[0], 7)
    for n, (name, stride) in enumerate(BLOCKS):
        outputs = widths[n // 2]
        add(f"{name}.conv1", f"{name}.bn1", inputs, outputs, 3)
        add(f"{name}.conv2", f"{name}.bn2", outputs, outputs, 3)
        if stride > 1:
            add(f"{name}.downsample.0", f"{name}.downsample.1", inputs, outputs, 1)
        inputs = outputs
    weights["fc.weight"] = rng.normal(0, inputs**-0.5, (classes, inputs))
    weights["fc.bias"] = rng.normal(0, 0.1, classes)
    return {name: array.astype("float32") for name, array in weights.items()}


def prepared(photograph: np.ndarray) -> np.ndarray:
    """The central square of an RGB photograph, resized and normalised as the weights expect."""
    from skimage.transform import resize

    side = min(photograph.shape[:2])
    top, left = ((size - side) // 2 for size in photograph.shape[:2])
    pixels = resize(photograph[top : top + side, left : left + side], (224, 224), order=3)
    pixels = (pixels - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], "float32")
