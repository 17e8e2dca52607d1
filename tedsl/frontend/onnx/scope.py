"""Converting the nodes of a graph, a subgraph or a function body.

A name stands for a graph value, or for a Python tuple of them if it is a sequence of known length.
Conversion goes on after something unsupported, so that all of it can be reported at once: what
depends on it stands for `BLOCKED`, and gets only the checks that need no operands.
"""

import inspect
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, helper

from tedsl import graph
from tedsl.errors import DTypeError, TedslError
from tedsl.frontend.onnx.converters import CONVERTERS
from tedsl.frontend.onnx.files import constant_from, free_inputs, text_from
from tedsl.frontend.onnx.folding import folded
from tedsl.frontend.onnx.values import dtype_of, is_tensor, shape_of
from tedsl.frontend.onnx.weights import Weights
from tedsl.graph.errors import GraphError, UnsupportedError

BLOCKED = object()
_OLDEST = 7  # An operator of an older opset is read only if it was still the same in this one.
_DEEPEST = 50


class BlockedError(Exception):
    """A subgraph holds something unsupported, which has been recorded."""


@dataclass
class Shared:
    """What all scopes of one model share."""

    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    weights: Weights
    problems: dict[str, dict[str, None]] = field(default_factory=dict)
    """For each thing that is unsupported, where it is."""

    @cached_property
    def prelude(self) -> Any:
        return graph.Prelude()

    @contextmanager
    def at(self, place: str) -> Iterator[None]:
        """Record what is unsupported in this place, and add the place to any other error."""
        try:
            yield
        except UnsupportedError as error:
            for problem in error.problems:
                self.problems.setdefault(problem, {})[place or "the graph"] = None
        except BlockedError:
            pass
        except TedslError as error:
            error.args = (f"{place}: {error}" if place else str(error),)
            raise


def opsets_from(imports: Sequence[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(entry): entry.version for entry in imports}


def _domain(item: Any) -> str:
    return "" if item.domain == "ai.onnx" else text_from(item.domain)


@dataclass
class Scope:
    """The names that nodes can see. In a function, `arguments` are the attributes of its call."""

    shared: Shared
    opsets: Mapping[str, int]
    names: ChainMap[str, Any] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0

    @property
    def prelude(self) -> Any:
        return self.shared.prelude

    def run_each(self, branches: Sequence[onnx.GraphProto]) -> list[list[Any]]:
        """The outputs of graphs without inputs. All are converted, even if one is blocked."""
        results = []
        for branch in branches:
            with suppress(BlockedError):
                results.append(self.run(branch, []))
        if len(results) < len(branches):
            raise BlockedError
        return results

    def run(self, body: onnx.GraphProto, inputs: Sequence[Any], least: int = 0) -> list[Any]:
        """The outputs of a graph inside this scope, given those inputs that have no initializer."""
        inner = replace(self, names=self.names.new_child(), depth=self.depth + 1)
        weights = {} if self.depth else self.shared.weights
        sparse = [(tensor.values.name, tensor) for tensor in body.sparse_initializer]
        for n, (name, tensor) in enumerate([(t.name, t) for t in body.initializer] + sparse):
            inner.names[name] = BLOCKED
            with self.shared.at(f"initializer {name!r}"):
                inner.names[name] = constant_from(tensor, weights.get(n))
        names = [value.name for value in free_inputs(body)]
        if len(names) != len(inputs):
            raise GraphError(f"its body must have {len(inputs)} inputs, but has {len(names)}")
        if len(body.output) < least:
            raise GraphError(f"its body must have {least} outputs, but has {len(body.output)}")
        inner.names.update(zip(names, inputs, strict=True))
        return inner._outputs(body.node, [value.name for value in body.output])

    def _outputs(self, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> list[Any]:
        if self.depth > _DEEPEST:
            raise UnsupportedError(f"subgraphs and functions nested more than {_DEEPEST} deep")
        for node in nodes:
            label = node.name or next(filter(None, node.output), "")
            place = self.caller or f"{text_from(node.op_type)} node {label!r}"
            results: Sequence[Any] = [BLOCKED] * len(node.output)
            with self.shared.at(place):
                results = self._convert(self._bound(node), place)
            self.names.update(zip(node.output, results, strict=False))
        outputs = list(map(self._value, names))
        if any(output is BLOCKED for output in outputs):
            raise BlockedError
        return outputs

    def _value(self, name: str) -> Any:
        if name and name not in self.names:
            raise GraphError(f"{name!r} is not an input, an initializer or an earlier result")
        return self.names[name] if name else None

    def _bound(self, node: onnx.NodeProto) -> onnx.NodeProto:
        """The node with the attributes that it takes from its function's call."""
        if not any(attribute.ref_attr_name for attribute in node.attribute):
            return node
        bound = helper.make_node(node.op_type, node.input, node.output, domain=node.domain)
        for attribute in node.attribute:
            name = attribute.ref_attr_name
            if not name or name in self.arguments:
                bound.attribute.append(self.arguments[name] if name else attribute)
                bound.attribute[-1].name = attribute.name
        return bound

    def _convert(self, node: onnx.NodeProto, place: str) -> Sequence[Any]:
        inputs, domain = list(map(self._value, node.input)), _domain(node)
        given = {attribute.name: attribute for attribute in node.attribute}
        if function := self.shared.functions.get((domain, node.op_type, node.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, inputs, defaults | given, "")
        schema = self._schema(node)
        converter = None if domain else CONVERTERS.get(node.op_type)
        if not (converter or schema.has_function or schema.has_context_dependent_function):
            self._inspect(node)
            raise UnsupportedError(f"the operator {node.op_type}")
        self._check(node)
        attributes = _defaults(schema.name, schema.since_version, domain) | given
        attrs = _accepted(converter, schema, attributes) if converter else {}
        if any(x is BLOCKED for x in inputs):
            self._inspect(node)
            raise BlockedError
        _check_dtypes(schema, inputs)
        if converter is None:
            return self._call(self._body(schema, node, inputs), inputs, attributes, place)
        if (result := folded(node.op_type, inputs, attrs)) is None:
            count = max((n + 1 for n, name in enumerate(node.output) if name), default=1)
            extras = {"opset": self.opsets[""], "outputs": count, "scope": self}
            attrs |= {name: x for name, x in extras.items() if name in _parameters(converter)}
            result = converter(*inputs, **attrs)
        results = result if isinstance(result, list) else [result]
        for value in results:
            graph.type_of(value)  # So that an error names this node.
        return results

    def _schema(self, node: onnx.NodeProto) -> Any:
        domain, name = _domain(node), text_from(node.op_type)
        if domain in self.opsets and onnx.defs.has(name, opset := self.opsets[domain], domain):
            schema = onnx.defs.get_schema(name, opset if domain else max(opset, _OLDEST), domain)
            if schema.since_version <= opset:
                return schema
        self._inspect(node)
        where = f"the domain {domain}" if domain else f"opset {self.opsets.get('')}"
        raise UnsupportedError(f"the operator {name} of {where}")

    def _check(self, node: onnx.NodeProto) -> None:
        context, outer = onnx.checker.C.CheckerContext(), onnx.checker.C.LexicalScopeContext()
        context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(self.opsets)
        # The checker cannot see the names around a subgraph. Its nodes are checked in their turn.
        shallow = onnx.NodeProto()
        shallow.CopyFrom(node)
        if node.domain == "ai.onnx":
            shallow.domain = ""
        for attribute in shallow.attribute:
            if attribute.HasField("g"):
                attribute.g.CopyFrom(onnx.GraphProto(name="hollow"))
        with _checked_by_onnx():
            onnx.checker.check_node(shallow, context, outer)

    def _inspect(self, node: onnx.NodeProto) -> None:
        """Record what is unsupported inside a node that cannot be converted."""
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                with self.shared.at(f"subgraph {attribute.g.name!r}"):
                    self.run(attribute.g, [BLOCKED] * len(free_inputs(attribute.g)))

    def _body(self, schema: Any, node: onnx.NodeProto, inputs: list[Any]) -> onnx.FunctionProto:
        """The function by which the standard defines an operator."""
        plain = schema.function_opset_versions
        versions = plain or schema.context_dependent_function_opset_versions
        version = max((v for v in versions if v <= self.opsets[schema.domain]), default=versions[0])
        if plain:
            return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
        types = [_type_proto(x).SerializeToString() for x in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        with _checked_by_onnx():
            text = build(version, node.SerializeToString(), types)
        if not text:
            raise UnsupportedError(f"the operator {node.op_type} with these inputs and attributes")
        return onnx.FunctionProto.FromString(text)

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Any], arguments: Any, caller: str
    ) -> list[Any]:
        names = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **opsets_from(function.opset_import)}
        inner = Scope(self.shared, opsets, ChainMap(names), arguments, caller, self.depth + 1)
        # A standard body leaves out the optional outputs that the node does not ask for.
        made = {name for node in function.node for name in node.output} | names.keys()
        outputs = inner._outputs(function.node, [n if n in made else "" for n in function.output])
        return [() if output is None else output for output in outputs]


@contextmanager
def _checked_by_onnx() -> Iterator[None]:
    try:
        yield
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        raise GraphError(f"it is not valid ONNX: {str(error).splitlines()[0]}") from None


@cache
def _parameters(converter: Callable[..., Any]) -> dict[str, Any]:
    """The attributes that a converter takes by name, and their annotations."""
    return {p.name: p.annotation for p in inspect.signature(converter).parameters.values()}


@cache
def _defaults(name: str, version: int, domain: str) -> dict[str, AttributeProto]:
    attributes = onnx.defs.get_schema(name, version, domain).attributes
    return {key: a.default_value for key, a in attributes.items() if a.default_value.type}


def _attribute_value(attribute: AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
        return constant_from(value)
    if attribute.type == AttributeProto.STRINGS:
        return list(map(text_from, value))
    return text_from(value) if isinstance(value, bytes) else value


def _accepted(converter: Any, schema: Any, attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a converter takes. Any other must have its default."""
    attrs, problems, parameters = {}, [], _parameters(converter)
    defaults = _defaults(schema.name, schema.since_version, schema.domain)
    for name, attribute in attributes.items():
        value, hint = _attribute_value(attribute), parameters.get(name)
        if name in parameters and (get_origin(hint) is not Literal or value in get_args(hint)):
            attrs[name] = value
        elif name in parameters or name not in defaults or attribute != defaults[name]:
            problems.append(f"{schema.name} with {name}={value!r:.40}")
    if problems:
        raise UnsupportedError(*problems)
    return attrs


def _check_dtypes(schema: Any, inputs: Sequence[Any]) -> None:
    """ONNX never promotes, as our operators would."""
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    found: dict[str, str] = {}
    for n, x in enumerate(inputs):
        formal = schema.inputs[min(n, len(schema.inputs) - 1)]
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
