"""Reading a model's file so that its large weights are never all in memory.

Protobuf would hold the file and a copy of it, and the arrays would be a third. So the fields that
lead to the weights are walked here, and it parses all the others.
"""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data

from tedsl.runtime.mapped import CHUNK_BYTES, LEAST_BYTES, Source, mapped

Weights = dict[int, np.ndarray]
"""The bytes that were left out of some initializers of the main graph, by their positions."""

_VARINT, _DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def read_apart(file: BinaryIO) -> tuple[onnx.ModelProto, dict[int, Source]]:
    """The model without the data of its large initializers, and what reads that from the file."""
    model, sources = onnx.ModelProto(), dict[int, Source]()
    size = file.seek(0, os.SEEK_END)
    for graph in _large_fields(file, range(size), model, model.GRAPH_FIELD_NUMBER):
        for span in _large_fields(file, graph, model.graph, model.graph.INITIALIZER_FIELD_NUMBER):
            tensor = model.graph.initializer.add()
            for raw in _large_fields(file, span, tensor, tensor.RAW_DATA_FIELD_NUMBER):
                sources[len(model.graph.initializer) - 1] = partial(_chunks, file, raw)
    return model, sources


def mapped_weights(model: onnx.ModelProto, sources: dict[int, Source], folder: str) -> Weights:
    """Map what `read_apart` left out and the main graph's external data, and load any other."""
    for n, tensor in enumerate(model.graph.initializer):
        if uses_external_data(tensor):
            sources[n] = partial(_external, tensor.SerializeToString(), folder)
            tensor.data_location = tensor.DEFAULT
    onnx.load_external_data_for_model(model, folder)
    return dict(zip(sources, mapped(list(sources.values())), strict=True))


def _large_fields(file: BinaryIO, span: range, message: Any, number: int) -> Iterator[range]:
    """Where in the file a message's large fields of one number lie. The rest are merged into it."""
    start = at = span.start
    while at < span.stop:
        file.seek(at)
        found, kind = divmod(_varint(file), 8)
        value = _FIXED_BYTES.get(kind, 0) or _varint(file)
        field = range(file.tell(), file.tell() + (0 if kind == _VARINT else value))
        if kind not in (_VARINT, _DELIMITED, *_FIXED_BYTES) or not found or field.stop > span.stop:
            raise DecodeError
        if (found, kind) == (number, _DELIMITED) and len(field) >= LEAST_BYTES:
            message.MergeFromString(b"".join(_chunks(file, range(start, at))))
            yield field
            start = field.stop
        at = field.stop
    message.MergeFromString(b"".join(_chunks(file, range(start, at))))


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 127) << shift
        if byte[0] < 128:
            return value
    raise DecodeError


def _chunks(file: BinaryIO, span: range) -> Iterator[bytes]:
    file.seek(span.start)
    for start in span[::CHUNK_BYTES]:
        yield file.read(min(CHUNK_BYTES, span.stop - start))


def _external(serialized: bytes, folder: str) -> list[bytes]:
    tensor = onnx.TensorProto.FromString(serialized)
    load_external_data_for_tensor(tensor, folder)
    return [tensor.raw_data]
