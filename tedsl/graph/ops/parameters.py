"""How each argument of an operator becomes an operand or an attribute, going by its annotation."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, get_type_hints

import numpy as np

from tedsl.errors import DTypeError, TedslError
from tedsl.graph.ir.expr import Expr, Literal, Tuple, const
from tedsl.graph.lazy import lookup
from tedsl.lang import Tensor, Value
from topi.signature import checked_argument as conform
from topi.signature import is_operator, roles


@dataclass(frozen=True)
class Parameter:
    """A parameter of an operator. Its role is one of topi's, or "any" if it is not topi's."""

    op: str
    name: str
    role: str
    hint: Any
    default: Any
    variadic: bool

    @property
    def takes_tensors(self) -> bool:
        return self.role != "attribute"

    def convert(self, value: Any) -> Any:
        """An argument as a graph value if it is an operand, and else as an attribute."""
        is_list = isinstance(value, list | tuple)
        if isinstance(value, Expr) or (is_list and any(isinstance(x, Expr) for x in value)):
            if not self.takes_tensors:
                raise self._error("must be known when the graph is written, not a graph value")
            if is_list and self.role in ("tensor", "optional", "operand"):
                raise self._error("must be one graph value, but got a list")
            return Tuple(map(self.operand, value)) if is_list else value
        if self.role == "tensors":
            if not is_list:
                raise self._error(f"must be a list of graph values, but got {value!r}")
            return Tuple(map(self.operand, value))
        if self.role == "any":
            return const(value) if isinstance(value, np.ndarray) else value
        if self.role == "tensor" or (self.role == "optional" and value is not None):
            return self.operand(value)
        if self.role == "operand" and not isinstance(value, Value):
            return self.operand(value)
        return self.attribute(value)

    def attribute(self, value: object) -> Any:
        """A value that is not a graph value, once it is sure to have the annotated type."""
        try:
            return value if self.role == "any" else conform(self.name, value, self.hint)
        except TedslError as error:
            raise type(error)(f"{self.op}: {error}") from None

    def operand(self, value: object) -> Expr:
        if isinstance(value, Expr):
            return value
        if isinstance(value, Value):
            return lookup("get_op")("full")(value, (), value.dtype)
        if not isinstance(value, np.ndarray | np.generic | int | float):
            advice = "; te tensors go to topi's operators" if isinstance(value, Tensor) else ""
            raise self._error(f"must be a graph value, but got {value!r}{advice}")
        weak = type(value) in (int, float, bool) and self.role in ("operand", "dynamic", "any")
        return Literal(value) if weak else const(value)  # type: ignore[arg-type]

    def _error(self, problem: str) -> DTypeError:
        return DTypeError(f"{self.op}: {self.name} {problem}")


def parameters_of(function: Callable[..., Any], op: str) -> dict[str, Parameter]:
    """The parameters of a function of tensors. A `**kwargs` is left out."""
    # Only `topi.signature.operator` gives annotations their meaning.
    checked = is_operator(function)
    role, hints = (roles(function), get_type_hints(function)) if checked else ({}, {})
    return {
        name: Parameter(
            op, name, role.get(name, "any"), hints.get(name), p.default, p.kind is p.VAR_POSITIONAL
        )
        for name, p in inspect.signature(function).parameters.items()
        if p.kind is not p.VAR_KEYWORD
    }
