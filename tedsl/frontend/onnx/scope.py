"""Converting the nodes of a graph, a subgraph or a function body.

A name stands for a graph value, for a Python tuple of them if it is a sequence of known length, or
for an `Either`. Nodes that no output depends on are left out.

Conversion goes on after something unsupported, so that all of it can be reported at once: what
depends on it stands for `BLOCKED`, and gets only the checks that need no operands.
"""

from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import onnx
from onnx import AttributeProto, helper

from tedsl import graph
from tedsl.errors import TedslError
from tedsl.frontend.onnx import schemas
from tedsl.frontend.onnx.branches import Either, on_each_side
from tedsl.frontend.onnx.converters import CONVERTERS
from tedsl.frontend.onnx.custom import CustomOperators
from tedsl.frontend.onnx.files import BITS, constant_from, free_inputs, subgraphs, text_from
from tedsl.frontend.onnx.folding import folded
from tedsl.frontend.onnx.precision import Precision
from tedsl.frontend.onnx.schemas import domain_of, full_name, opsets_from
from tedsl.frontend.onnx.weights import Weights
from tedsl.graph.errors import GraphError, UnsupportedError
from tedsl.graph.ir.expr import Expr, Var
from tedsl.graph.runtime.executable import SEED

BLOCKED = object()
_DEEPEST = 50


class BlockedError(Exception):
    """A subgraph holds something unsupported, which has been recorded."""


@dataclass
class Shared:
    """What all scopes of one model share."""

    functions: Mapping[tuple[str, str, str], onnx.FunctionProto]
    weights: Weights
    operators: CustomOperators
    fed: dict[str, Any] = field(default_factory=dict)
    """What the caller feeds in the place of initializers."""
    precision: Precision = field(default_factory=Precision)
    seed: Var = field(default_factory=lambda: graph.var(SEED, (), "uint64"))
    """The parameter for which each call has a new value."""
    draws: int = 0
    """How many random nodes depend on it."""
    problems: dict[str, dict[str, None]] = field(default_factory=dict)
    """For each thing that is unsupported, where it is."""

    @cached_property
    def prelude(self) -> Any:
        return graph.Prelude()

    def next_seed(self) -> Expr:
        """The seed of one more random node."""
        self.draws += 1
        return graph.random.bits(self.seed, (), "uint64") + self.draws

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


@dataclass
class Scope:
    """The names that nodes can see. In a function, `arguments` are the attributes of its call."""

    shared: Shared
    opsets: Mapping[str, int]
    names: ChainMap[str, Any] = field(default_factory=ChainMap)
    arguments: Mapping[str, AttributeProto] = field(default_factory=dict)
    caller: str = ""
    depth: int = 0
    steps: tuple[Expr, ...] = ()
    """The count of each loop around it."""

    @property
    def prelude(self) -> Any:
        return self.shared.prelude

    @property
    def precision(self) -> Precision:
        return self.shared.precision

    def in_step(self, count: Expr) -> "Scope":
        """This scope, for the body of a loop."""
        return replace(self, steps=(*self.steps, count))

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
        weights, fed = ({}, {}) if self.depth else (self.shared.weights, self.shared.fed)
        outputs = [value.name for value in body.output]
        nodes, read = _needed(body.node, outputs)
        sparse = [(tensor.values.name, tensor) for tensor in body.sparse_initializer]
        for n, (name, tensor) in enumerate([(t.name, t) for t in body.initializer] + sparse):
            inner.names[name] = fed.get(name, BLOCKED)
            if name in read and name not in fed:
                with self.shared.at(f"initializer {name!r}"):
                    value = constant_from(tensor, weights.get(n))
                    inner.names[name] = self.precision.noted(value, BITS.get(tensor.data_type))
        names = [value.name for value in free_inputs(body)]
        if len(names) != len(inputs):
            raise GraphError(f"its body must have {len(inputs)} inputs, but has {len(names)}")
        if len(body.output) < least:
            raise GraphError(f"its body must have {least} outputs, but has {len(body.output)}")
        inner.names.update(zip(names, inputs, strict=True))
        return inner._outputs(nodes, outputs)

    def _outputs(self, nodes: Sequence[onnx.NodeProto], names: Sequence[str]) -> list[Any]:
        if self.depth > _DEEPEST:
            raise UnsupportedError(f"subgraphs and functions nested more than {_DEEPEST} deep")
        for node in nodes:
            label = node.name or next(filter(None, node.output), "")
            place = self.caller or f"{text_from(node.op_type)} node {label!r}"
            results: Sequence[Any] = [BLOCKED] * len(node.output)
            with self.shared.at(place):
                results = self._convert(
                    self._bound(node), list(map(self._value, node.input)), place
                )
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

    def _convert(self, node: onnx.NodeProto, inputs: list[Any], place: str) -> Sequence[Any]:
        name, given = full_name(node), {attribute.name: attribute for attribute in node.attribute}
        is_blocked = any(x is BLOCKED for x in inputs)
        if not is_blocked and any(isinstance(x, Either) for x in inputs):
            return on_each_side(self.prelude, inputs, lambda side: self._convert(node, side, place))
        if name in self.shared.operators.functions:
            return (
                [BLOCKED] * len(node.output)
                if is_blocked
                else self.shared.operators.convert(node, inputs)
            )
        if function := self.shared.functions.get((domain_of(node), node.op_type, node.overload)):
            defaults = {attribute.name: attribute for attribute in function.attribute_proto}
            return self._call(function, inputs, defaults | given, "")

        schema = schemas.schema_of(node, self.opsets)
        is_vendors = bool(domain_of(node)) or not onnx.defs.has(name)
        converter = CONVERTERS.get(name) if schema or is_vendors else None
        if not converter and not (schema and schemas.has_body(schema)):
            self._inspect(node)
            raise UnsupportedError(self._unknown(node, schema is not None))
        if schema:
            schemas.check_node(node, self.opsets)
        attrs = schemas.accepted(converter, node, schemas.defaults_of(schema)) if converter else {}
        if is_blocked:
            self._inspect(node)
            raise BlockedError
        if schema and self.caller:
            inputs = self.precision.with_constants_matched(schema, inputs)
        if schema:
            schemas.check_dtypes(schema, inputs)
        if converter:
            return self._apply(converter, node, schema, inputs, attrs)
        body = schemas.body_of(schema, self.opsets[domain_of(node)], node, inputs)
        return self._call(body, inputs, schemas.defaults_of(schema) | given, place)

    def _apply(
        self,
        converter: Callable[..., Any],
        node: onnx.NodeProto,
        schema: onnx.defs.OpSchema | None,
        inputs: list[Any],
        attrs: dict[str, Any],
    ) -> list[Any]:
        if schema and (result := folded(node.op_type, inputs, attrs)) is not None:
            return [result]
        count = max((n + 1 for n, name in enumerate(node.output) if name), default=1)
        extras = {"opset": self.opsets.get(""), "outputs": count, "scope": self}
        attrs = {k: x for k, x in extras.items() if k in schemas.parameters_of(converter)} | attrs
        if schema is None:
            schemas.check_call(converter, inputs, attrs)

        def convert(*operands: Any) -> list[Any]:
            result = converter(*operands, **attrs)
            results = result if isinstance(result, list) else [result]
            for value in results:
                if not isinstance(value, Either):
                    graph.type_of(value)  # So that an error names this node.
            return results

        if node.op_type == "Constant":
            return [self.precision.noted(convert()[0], BITS.get(node.attribute[0].t.data_type))]
        if "scope" in attrs:
            return convert(*inputs)
        if schema is None:
            return self.precision.convert_like_first(inputs, convert)
        return self.precision.convert(schema, inputs, convert)

    def _unknown(self, node: onnx.NodeProto, has_schema: bool) -> str:
        where = (
            f"the domain {domain_of(node)}" if domain_of(node) else f"opset {self.opsets.get('')}"
        )
        is_plain = has_schema and not domain_of(node)
        return f"the operator {text_from(node.op_type)}" + ("" if is_plain else f" of {where}")

    def _inspect(self, node: onnx.NodeProto) -> None:
        """Record what is unsupported inside a node that cannot be converted."""
        for body in subgraphs(node):
            with self.shared.at(f"subgraph {body.name!r}"):
                self.run(body, [BLOCKED] * len(free_inputs(body)))

    def _call(
        self, function: onnx.FunctionProto, inputs: list[Any], arguments: Any, caller: str
    ) -> list[Any]:
        names = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        opsets = {**self.opsets, **opsets_from(function.opset_import)}
        inner = Scope(
            self.shared, opsets, ChainMap(names), arguments, caller, self.depth + 1, self.steps
        )
        # A standard body leaves out the optional outputs that the node does not ask for.
        made = {name for node in function.node for name in node.output} | names.keys()
        wanted = [name if name in made else "" for name in function.output]
        outputs = inner._outputs(_needed(function.node, wanted)[0], wanted)
        return [() if output is None else output for output in outputs]


def _needed(
    nodes: Sequence[onnx.NodeProto], outputs: Sequence[str]
) -> tuple[list[onnx.NodeProto], set[str]]:
    """The nodes that the outputs depend on, in their order, and all names that those read."""
    live, names = [], set(outputs)
    for node in reversed(nodes):
        if not names.isdisjoint(filter(None, node.output)):
            live.append(node)
            names.update(node.input)
            for body in subgraphs(node):
                names |= _needed(body.node, [value.name for value in body.output])[1]
    return live[::-1], names
