"""Reading models, tensors and dtypes, through the onnx package."""

import difflib
import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from onnx import numpy_helper
from onnx.external_data_helper import uses_external_data

from tedsl import graph
from tedsl.errors import ArgumentError, DTypeError, FileError
from tedsl.frontend.onnx.weights import Weights, mapped_weights, read_apart
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.expr import Expr, adopted, const
from tedsl.ir import dtypes

_NO_NAMES = ("", "?", "*", "-1", "None")  # What exporters write for a size that they do not know.
_Types = onnx.TensorProto
BITS: dict[int, int] = {_Types.INT4: 4, _Types.UINT4: 4, _Types.INT2: 2, _Types.UINT2: 2}
"""The integers that files pack into bytes. A graph holds them as int8 or uint8."""
DTYPES: dict[int, str] = {
    **{onnx.helper.np_dtype_to_tensor_dtype(np.dtype(name)): name for name in dtypes.ALL},
    **{code: "int8" if code in (_Types.INT4, _Types.INT2) else "uint8" for code in BITS},
}


def load_model(source: Any) -> onnx.ModelProto:
    """A model with all its weights, from a path, bytes, an open file or a model."""
    is_path = isinstance(source, str | os.PathLike)
    name = os.fspath(source) if is_path else "the model"
    if not (is_path or isinstance(source, onnx.ModelProto | bytes) or hasattr(source, "read")):
        raise DTypeError(f"expected a path or an onnx.ModelProto, but got {type(source).__name__}")
    if isinstance(source, io.TextIOBase):
        raise DTypeError('an ONNX file is binary, so open it with the mode "rb"')
    model = source
    with _reading(name):
        if isinstance(source, bytes):
            model = onnx.load_model_from_string(source)
        elif not isinstance(source, onnx.ModelProto):
            model = onnx.load_model(source, "protobuf", load_external_data=False)
    _check_is_whole(model, name)
    if is_path:
        with _external_data_of(name) as folder:
            onnx.load_external_data_for_model(model, folder)
    return model


def load_apart(source: Any) -> tuple[onnx.ModelProto, Weights, bool]:
    """A model and, if it is given by its path, its large weights beside it and not in memory.

    The flag says whether that one file holds all of it.
    """
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(source):
        return load_model(source), {}, False
    with _reading(name := os.fspath(source)), open(name, "rb") as file:
        model, sources = read_apart(file)
        _check_is_whole(model, name)
        is_one_file = not any(map(uses_external_data, _tensors(model.graph, *model.functions)))
        with _external_data_of(name) as folder:
            return model, mapped_weights(model, sources, folder), is_one_file


def subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _tensors(*bodies: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.TensorProto]:
    for body in bodies:
        yield from getattr(body, "initializer", ())
        for node in body.node:
            yield from (
                x for attribute in node.attribute for x in (attribute.t, *attribute.tensors)
            )
            yield from _tensors(*subgraphs(node))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise FileError(
            f"cannot read {name}: {getattr(error, 'strerror', None) or error}"
        ) from None
    except DecodeError:
        raise FileError(f"{name} is not an ONNX model, or is cut short or damaged") from None


def _check_is_whole(model: onnx.ModelProto, name: str) -> None:
    if not model.graph.output or not model.opset_import:
        lacks = "opset version" if model.graph.output else "graph with outputs"
        raise FileError(f"{name} is not an ONNX model, or is cut short: it has no {lacks}")


@contextmanager
def _external_data_of(path: str) -> Iterator[str]:
    """The folder to read it from."""
    try:
        yield os.path.dirname(os.path.abspath(path))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise FileError(f"the external data of {path} is missing or damaged: {error}") from None


def dtype_from(code: int) -> str:
    """The dtype that a number of `onnx.TensorProto.DataType` stands for."""
    if code not in DTYPES:
        named = code in onnx.TensorProto.DataType.values()
        name = onnx.TensorProto.DataType.Name(code).lower() if named else f"number {code}"
        raise UnsupportedError(f"the dtype {name}")
    return DTYPES[code]


def constant_from(
    tensor: onnx.TensorProto | onnx.SparseTensorProto, raw: np.ndarray | None = None
) -> Expr:
    """A tensor's value, which does not keep the model alive. `raw` has its bytes, if read apart."""
    if isinstance(tensor, onnx.SparseTensorProto):
        raise UnsupportedError("a sparse tensor")
    dtype = dtype_from(tensor.data_type)
    if uses_external_data(tensor):
        raise FileError(
            f"the tensor {tensor.name!r} is external data, which was not loaded; "
            "pass the path of the model"
        )
    try:
        if tensor.data_type in BITS:
            return _unpacked(tensor, raw)
        if raw is not None:
            return adopted(raw.view(dtype).reshape(tensor.dims))
        return const(numpy_helper.to_array(tensor))
    except ValueError as error:
        raise FileError(f"the tensor {tensor.name!r} is damaged: {error}") from None


def _unpacked(tensor: onnx.TensorProto, raw: np.ndarray | None) -> Expr:
    """Packed integers as an operator on their bytes, so that weights stay packed in memory."""
    bits, shape, signed = (
        BITS[tensor.data_type],
        list(tensor.dims),
        DTYPES[tensor.data_type] == "int8",
    )
    if raw is not None:
        packed = raw.view("uint8")
    elif tensor.HasField("raw_data"):
        packed = np.frombuffer(tensor.raw_data, "uint8")
    else:
        packed = np.array(tensor.int32_data).astype("uint8")
    count, each = math.prod(shape), 8 // bits
    if min(shape, default=0) < 0 or packed.size != -(-count // each):
        raise ValueError(f"{packed.size} bytes do not make the shape {shape}")
    in_rows = bool(shape) and shape[-1] % each == 0
    packed = packed.reshape([*shape[:-1], shape[-1] // each] if in_rows else [-1])
    data = const(packed) if raw is None else adopted(packed)
    if in_rows:
        return graph.nn.unpack_bits(data, bits, signed=signed)
    return graph.reshape(graph.nn.unpack_bits(data, bits, count, signed), shape, allowzero=True)


def text_from(raw: str | bytes) -> str:
    """A name or a string attribute. Protobuf gives bytes for what is not sure to be UTF-8."""
    return raw if isinstance(raw, str) else raw.decode(errors="backslashreplace")


def declared_sizes(declared: onnx.TypeProto) -> list[int | str | None] | None:
    """A number, a name or None for each axis of a tensor, or of those in a sequence or optional."""
    while (kind := declared.WhichOneof("value")) in ("sequence_type", "optional_type"):
        declared = getattr(declared, kind).elem_type
    if not declared.tensor_type.HasField("shape"):
        return None
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (None if dim.dim_param in _NO_NAMES else text_from(dim.dim_param))
        for dim in declared.tensor_type.shape.dim
    ]


def free_inputs(body: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """The inputs of a graph, without those that have an initializer and so are weights."""
    weights = {tensor.name for tensor in body.initializer}
    return [value for value in body.input if value.name not in weights]


def fed_inputs(body: onnx.GraphProto, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
    """These initializers as inputs: as the graph declares them, or else as they are."""
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise DTypeError(f"inputs must be a list of names, but got {names!r}")
    found = {
        t.name: onnx.helper.make_tensor_value_info(t.name, t.data_type, t.dims)
        for t in body.initializer
        if t.name in names
    }
    if strays := [name for name in names if name not in found]:
        near = difflib.get_close_matches(strays[0], [t.name for t in body.initializer], 1)
        hint = f"; did you mean {near[0]!r}?" if near else ""
        raise ArgumentError(f"inputs has {strays[0]!r}, which is not an initializer{hint}")
    declared = [v for v in body.input if v.name in found and declared_sizes(v.type) is not None]
    found |= {value.name: value for value in declared}
    return [found[name] for name in dict.fromkeys(names)]
