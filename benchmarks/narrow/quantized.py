"""Quantised ONNX files of real networks."""

from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from tests.programs import models

BLOCK = 32
"""How many 4-bit weights share a scale."""


def minilm() -> Path:
    """As published: weights of int8, and activations that are quantised as it runs."""
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx"))


def with_qdq_nodes(source: Path) -> Path:
    """An image model, through ONNX Runtime's quantiser.

    Its kernels saturate on CPUs without VNNI unless the weights have seven bits, so they do.
    """
    from onnxruntime import quantization

    class Images(quantization.CalibrationDataReader):
        left = iter([models.image_inputs()])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.left, None)

    if not (path := source.with_stem(f"{source.stem}-qdq")).exists():
        quantization.quantize_static(
            source,
            draft := path.with_suffix(".part"),
            Images(),
            activation_type=quantization.QuantType.QUInt8,
            per_channel=True,
            reduce_range=True,
        )
        draft.replace(path)
    return path


def with_4_bit_weights(source: Path) -> Path:
    """Each product with a constant matrix as ONNX Runtime's MatMulNBits."""
    if (path := source.with_stem(f"{source.stem}-q4")).exists():
        return path
    model = onnx.load(source)
    stored = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        if node.op_type != "MatMul" or (name := node.input[1]) not in stored:
            continue
        rows = numpy_helper.to_array(stored[name]).T
        blocks = rows.reshape(len(rows), -1, BLOCK)
        scales = np.maximum(np.abs(blocks).max(2, keepdims=True) / 7.5, 1e-12)
        codes = np.clip(np.rint(blocks / scales) + 8, 0, 15).astype("uint8")
        packed = codes[..., ::2] | codes[..., 1::2] << 4
        stored[name].CopyFrom(numpy_helper.from_array(packed, name))
        model.graph.initializer.append(numpy_helper.from_array(scales.ravel(), f"{name}.scales"))
        sizes = {"N": rows.shape[0], "K": rows.shape[1], "bits": 4, "block_size": BLOCK}
        inputs = [*node.input, f"{name}.scales"]
        node.CopyFrom(
            helper.make_node("MatMulNBits", inputs, node.output, domain="com.microsoft", **sizes)
        )
    model.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    onnx.save(model, draft := path.with_suffix(".part"))
    return draft.replace(path)
