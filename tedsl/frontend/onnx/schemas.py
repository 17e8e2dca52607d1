"""What the standard says about a node: its schema, attributes, dtypes and function body."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, helper
from onnx.defs import OpSchema

from tedsl.errors import DTypeError
from tedsl.frontend.onnx.files import constant_from, text_from
from tedsl.frontend.onnx.values import dtype_of, is_tensor, shape_of
from tedsl.graph.errors import GraphError, UnsupportedError

_OLDEST = 7  # An operator of an older opset is read only if it was still the same in this one.


def domain_of(item: onnx.NodeProto | onnx.OperatorSetIdProto) -> str:
    return "" if item.domain == "ai.onnx" else text_from(item.domain)


def opsets_from(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry): entry.version for entry in imports}


def full_name(node: onnx.NodeProto) -> str:
    """The name of a node's operator, with its domain before it unless that is the standard one."""
    return ".".join(filter(None, [domain_of(node), text_from(node.op_type)]))


def schema_of(node: onnx.NodeProto, opsets: Mapping[str, int]) -> OpSchema | None:
    domain, name = domain_of(node), text_from(node.op_type)
    if domain not in opsets or not onnx.defs.has(name, opset := opsets[domain], domain):
        return None
    schema = onnx.defs.get_schema(name, opset if domain else max(opset, _OLDEST), domain)
    return schema if schema.since_version <= opset else None


def has_body(schema: OpSchema) -> bool:
    return schema.has_function or schema.has_context_dependent_function  # type: ignore[attr-defined]


def check_node(node: onnx.NodeProto, opsets: Mapping[str, int]) -> None:
    context, outer = onnx.checker.C.CheckerContext(), onnx.checker.C.LexicalScopeContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(opsets)
    # The checker cannot see the names around a subgraph. Its nodes are checked in their turn.
    shallow = onnx.NodeProto()
    shallow.CopyFrom(node)
    shallow.domain = domain_of(node)
    for attribute in shallow.attribute:
        if attribute.HasField("g"):
            attribute.g.CopyFrom(onnx.GraphProto(name="hollow"))
    with _checked_by_onnx():
        onnx.checker.check_node(shallow, context, outer)


def body_of(schema: Any, opset: int, node: onnx.NodeProto, inputs: list[Any]) -> onnx.FunctionProto:
    """The function by which the standard defines an operator."""
    plain = schema.function_opset_versions
    versions = plain or schema.context_dependent_function_opset_versions
    version = max((v for v in versions if v <= opset), default=versions[0])
    if plain:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    types = [_type_proto(x).SerializeToString() for x in inputs]
    build = schema.get_context_dependent_function_with_opset_version
    with _checked_by_onnx():
        text = build(version, node.SerializeToString(), types)
    if not text:
        raise UnsupportedError(f"the operator {node.op_type} with these inputs and attributes")
    return onnx.FunctionProto.FromString(text)


def formals(
    declared: Sequence[OpSchema.FormalParameter], count: int
) -> list[OpSchema.FormalParameter]:
    """The declaration of each of `count` inputs or outputs. The last may stand for many."""
    return [declared[min(n, len(declared) - 1)] for n in range(count)]


@contextmanager
def _checked_by_onnx() -> Iterator[None]:
    try:
        yield
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise GraphError(f"it is not valid ONNX: {str(error).splitlines()[0]}") from None


@cache
def parameters_of(converter: Callable[..., Any]) -> dict[str, Any]:
    """The attributes that a converter takes by name, and their annotations."""
    return {p.name: p.annotation for p in inspect.signature(converter).parameters.values()}


def defaults_of(schema: OpSchema | None) -> dict[str, AttributeProto]:
    return {} if schema is None else _defaults(schema.name, schema.since_version, schema.domain)


@cache
def _defaults(name: str, version: int, domain: str) -> dict[str, AttributeProto]:
    attributes = onnx.defs.get_schema(name, version, domain).attributes
    return {key: a.default_value for key, a in attributes.items() if a.default_value.type}


def attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return constant_from(value)
    if attribute.type == AttributeProto.STRINGS:
        return list(map(text_from, value))
    return text_from(value) if isinstance(value, bytes) else value


def accepted(
    converter: Callable[..., Any], node: onnx.NodeProto, defaults: Mapping[str, AttributeProto]
) -> dict[str, Any]:
    """The attributes that a converter takes. Any other must have its default."""
    attrs, problems, parameters = {}, [], parameters_of(converter)
    for name, attribute in {**defaults, **{a.name: a for a in node.attribute}}.items():
        value, hint = attribute_value(attribute), parameters.get(name)
        if name in parameters and (get_origin(hint) is not Literal or value in get_args(hint)):
            attrs[name] = value
        elif name in parameters or name not in defaults or attribute != defaults[name]:
            problems.append(f"{node.op_type} with {name}={value!r:.40}")
    if problems:
        raise UnsupportedError(*problems)
    return attrs


def check_call(
    converter: Callable[..., Any], inputs: Sequence[Any], attrs: Mapping[str, Any]
) -> None:
    """A vendor's operator has no schema, so its converter's signature stands for one."""
    try:
        inspect.signature(converter).bind(*inputs, **attrs)
    except TypeError as error:
        raise GraphError(f"it is not valid ONNX: {error}") from None
    if not all(x is None or is_tensor(x) for x in inputs):
        raise DTypeError("its inputs must be tensors")


def check_dtypes(schema: OpSchema, inputs: Sequence[Any]) -> None:
    """ONNX never promotes, as our operators would."""
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    found: dict[str, str] = {}
    for x, formal in zip(inputs, formals(schema.inputs, len(inputs)), strict=True):
        choices = allowed.get(formal.type_str, [formal.type_str])
        if x is None or not formal.is_homogeneous:
            continue
        if not is_tensor(x):
            if all(choice.startswith("tensor") for choice in choices):
                raise DTypeError(f"its input {formal.name} must be a tensor")
            continue
        dtype = dtype_of(x)
        spelt = {"float32": "float", "float64": "double"}.get(dtype, dtype)
        if f"tensor({spelt})" not in choices:
            raise DTypeError(f"its input {formal.name} cannot be a tensor of {dtype}")
        if (other := found.setdefault(formal.type_str, dtype)) != dtype:
            raise DTypeError(f"its input {formal.name} must hold {other}, but holds {dtype}")


def _type_proto(x: Any) -> onnx.TypeProto:
    if not is_tensor(x):
        return onnx.TypeProto() if x is None else helper.make_sequence_type_proto(onnx.TypeProto())
    code = helper.np_dtype_to_tensor_dtype(np.dtype(dtype_of(x)))
    return helper.make_tensor_type_proto(code, [n if type(n) is int else None for n in shape_of(x)])
