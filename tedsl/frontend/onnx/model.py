"""A whole model as a module: its signature, and the one error for all that is unsupported."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from tedsl import graph, te
from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.frontend.onnx.branches import Either, settled
from tedsl.frontend.onnx.custom import CustomOperators, Operators
from tedsl.frontend.onnx.files import (
    BITS,
    declared_sizes,
    dtype_from,
    fed_inputs,
    free_inputs,
    text_from,
)
from tedsl.frontend.onnx.lists import as_value
from tedsl.frontend.onnx.schemas import opsets_from
from tedsl.frontend.onnx.scope import BLOCKED, Scope, Shared
from tedsl.frontend.onnx.weights import Weights
from tedsl.graph.errors import UnsupportedError
from tedsl.graph.ir.types import ANY, TensorType, Type, same_size
from tedsl.ir.lifetimes import compiling
from tedsl.lang import Value

_MOST_PLACES = 8


@compiling()
def convert_model(
    model: onnx.ModelProto,
    shapes: Mapping[str, Any],
    weights: Weights | None = None,
    operators: Operators | None = None,
    inputs: Sequence[str] | None = None,
) -> graph.Module:
    """See `from_onnx`."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}
    shared = Shared(
        functions, weights or {}, CustomOperators({} if operators is None else operators)
    )
    opsets, newest = opsets_from(model.opset_import), onnx.defs.onnx_opset_version()
    if opsets.get("", newest) > newest:
        raise UnsupportedError(
            f"the model has opset {opsets['']}, but this release of onnx ends at {newest}"
        )
    free, fed = free_inputs(model.graph), fed_inputs(model.graph, [] if inputs is None else inputs)
    signature = _Signature(free + fed, shapes, shared)
    params = list(map(signature.parameter, free + fed))
    shared.fed = {value.name: x for value, x in zip(fed, params[len(free) :], strict=True)}
    with shared.at(""):
        results = Scope(shared, opsets).run(model.graph, params[: len(free)])
        outputs = [as_value(shared.prelude, x) if isinstance(x, tuple) else x for x in results]
        outputs = [settled(shared.prelude, x) if isinstance(x, Either) else x for x in outputs]
    if shared.problems:
        raise _refusal(shared.problems)
    body = outputs[0] if len(outputs) == 1 else graph.Tuple(outputs)
    attrs: dict[str, Any] = {"output_names": [text_from(y.name) for y in model.graph.output]}
    if shared.draws:
        params, attrs["draws"] = [*params, shared.seed], True
    return graph.Module.from_expr(graph.Function(params, body, attrs=attrs | signature.hint()))


def _refusal(problems: Mapping[str, Mapping[str, None]]) -> UnsupportedError:
    lines = ["the model uses what tedsl does not support:"]
    for problem, places in problems.items():
        more = f" and {len(places) - _MOST_PLACES} more" if len(places) > _MOST_PLACES else ""
        lines.append(f"{problem}: {', '.join(list(places)[:_MOST_PLACES])}{more}")
    message = "\n  ".join(lines)
    if any(problem.startswith("the operator ") for problem in problems):
        message += '\nDefine an operator with from_onnx(operators={"domain.Name": function}).'
    error = UnsupportedError(*problems)
    error.args = (message,)
    return error


class _Signature:
    """The types of a model's inputs, from what it declares and what the caller fixes."""

    def __init__(self, inputs: Sequence[Any], shapes: Mapping[str, Any], shared: Shared) -> None:
        if not isinstance(shapes, Mapping):
            raise DTypeError(f"shapes must be a dict, but got {type(shapes).__name__}")
        self.shared, self.named = shared, dict[str, Any]()
        self.shapes = {value.name: declared_sizes(value.type) for value in inputs}
        dimensions = [s for sizes in self.shapes.values() for s in sizes or () if type(s) is str]
        for name, given in shapes.items():
            if name in self.shapes and isinstance(given, list | tuple):
                self._fix_input(name, given)
            elif name in dimensions:
                self._fix_dimension(name, _size(given, name))
            elif name in self.shapes:
                raise DTypeError(f"shapes[{name!r}] must be a tuple of sizes, but got {given!r}")
            else:
                raise ArgumentError(
                    f"shapes has {name!r}, but the inputs are {list(self.shapes)} and the named "
                    f"dimensions are {list(dict.fromkeys(dimensions))}"
                )

    def _fix_input(self, name: str, given: Sequence[Any]) -> None:
        declared = self.shapes[name]
        sizes: list[Any] = [None] * len(given) if declared is None else list(declared)
        mismatch = f"shapes[{name!r}] is {tuple(given)}, but the model declares {tuple(sizes)}"
        if len(sizes) != len(given):
            raise ShapeError(mismatch)
        for axis, (old, new) in enumerate(zip(sizes, given, strict=True)):
            if new is None:
                continue
            sizes[axis] = new = new if isinstance(new, str) else _size(new, name)
            if isinstance(old, int) and not same_size(old, new):
                raise ShapeError(mismatch)
            if isinstance(old, str) and isinstance(new, int | Value):
                self._fix_dimension(old, new)
        self.shapes[name] = sizes

    def _fix_dimension(self, name: str, size: Any) -> None:
        if (old := self.named.setdefault(name, size)) is not size and not same_size(old, size):
            raise ShapeError(f"shapes makes the dimension {name!r} both {old} and {size}")

    def parameter(self, value: onnx.ValueInfoProto) -> Any:
        with self.shared.at(f"input {value.name!r}"):
            variable = graph.Var(text_from(value.name), self.type(value.name, value.type))
            return self.shared.precision.noted(variable, BITS.get(value.type.tensor_type.elem_type))
        return BLOCKED

    def hint(self) -> dict[str, str]:
        """The attribute that tells a caller what to do if two sizes of one name differ."""
        names = Counter(s for sizes in self.shapes.values() for s in sizes or () if type(s) is str)
        if max(names.values(), default=0) < 2:
            return {}
        return {
            "size_hint": "if the model gives one name to sizes that differ, rename one with shapes="
        }

    def type(self, name: str, declared: onnx.TypeProto, in_sequence: bool = False) -> Type:
        kind = declared.WhichOneof("value")
        if kind == "sequence_type":
            return self.shared.prelude.List(self.type(name, declared.sequence_type.elem_type, True))
        if kind == "optional_type":
            return self.shared.prelude.Option(self.type(name, declared.optional_type.elem_type))
        if kind != "tensor_type":
            raise UnsupportedError(f"a value of {kind or 'no type'}".replace("_", " "))
        dtype = dtype_from(declared.tensor_type.elem_type)
        if (sizes := self.shapes[name]) is None:
            raise UnsupportedError("an input of unknown rank; give its shape with shapes=")
        shape = [self._symbol(size, f"{name}.shape[{n}]") for n, size in enumerate(sizes)]
        # The tensors of a sequence may differ, and an empty one would tell no size.
        return TensorType([ANY if in_sequence and type(n) is not int else n for n in shape], dtype)

    def _symbol(self, size: Any, unnamed: str) -> Any:
        if isinstance(size, str):
            return self.named.setdefault(size, te.var(size))
        return te.var(unnamed) if size is None else size


def _size(size: Any, name: str) -> Any:
    if isinstance(size, Value) or size is ANY:
        return size
    if not isinstance(size, int | np.integer) or isinstance(size, bool) or size < 0:
        raise ArgumentError(f"shapes[{name!r}] must have sizes from 0 up, but has {size!r}")
    return int(size)
