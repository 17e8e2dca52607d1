"""Operators: functions of `te` tensors, called on graph values.

    call = graph.nn.conv2d(x, w, padding=1)     # Call(op, (x, w), {"strides": (1, 1), ...})
    call.op.arguments(call.args, call.attrs)    # {"data": x, "weight": w, "strides": (1, 1), ...}
    apply_op(call, [data, weight])              # the te tensor that topi.nn.conv2d gives

Whatever is passed as a graph value is an operand, and the rest are attributes. So the target of a
reshape is in `attrs` if it is a tuple of sizes, and in `args` if it is known only at run time.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tedsl.errors import DTypeError
from tedsl.graph.ir.expr import Call, Expr, Literal, Tuple
from tedsl.graph.lazy import lookup
from tedsl.graph.ops.parameters import Parameter, parameters_of
from tedsl.lang import Tensor, keeping_requirements
from tedsl.lang.nested import leaves


class Op:
    """An operator. Its types, its code and how it fuses all follow from `function`."""

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        weights: Callable[..., Mapping[str, Any]] | None = None,
    ) -> None:
        """`weights`, given the arguments by name with types for the operands (None where unknown),
        gives the shapes of those operands that follow from the others.
        """
        self.name, self.function, self.weights = name, function, weights
        self.parameters: dict[str, Parameter] = parameters_of(function, name)
        self.__signature__ = inspect.signature(function)
        self.__name__, self.__doc__ = name.rpartition(".")[2], function.__doc__

    def __call__(self, *args: object, **kwargs: object) -> Call:
        try:
            given = self.__signature__.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise DTypeError(f"{self.name}: {error}") from None
        if unlisted := given.keys() - self.parameters.keys():
            raise DTypeError(f"{self.name} must name its parameters; **{unlisted.pop()} takes none")
        operands: list[Expr] = []
        attrs = {}
        for name, parameter in self.parameters.items():
            if parameter.variadic:
                operands += map(parameter.operand, given.get(name, ()))
            elif name not in given:
                attrs[name] = parameter.default
            elif isinstance(value := parameter.convert(given[name]), Expr):
                operands.append(value)
            else:
                attrs[name] = value
        return Call(self, operands, attrs)

    def complete_attrs(self, count: int, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The attributes of a call with `count` operands, in order and with the defaults."""
        if unknown := [name for name in attrs if name not in self.parameters]:
            raise DTypeError(f"{self.name} has no attribute {unknown[0]!r}")
        complete = {}
        for name, parameter in self.parameters.items():
            if parameter.variadic:
                count = 0
            elif name in attrs:
                complete[name] = attrs[name]
            elif count and parameter.takes_tensors:
                count -= 1
            elif parameter.default is not inspect.Parameter.empty:
                complete[name] = parameter.default
            else:
                raise DTypeError(f"{self.name} needs the argument {name!r}")
        if count:
            raise DTypeError(f"{self.name} was given {count} operands too many")
        return complete

    def arguments(self, operands: Sequence[Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
        """All arguments by name, from a call's `attrs` and one stand-in for each of its `args`."""
        rest = list(operands)
        named = [p for p in self.parameters.values() if p.name not in attrs and not p.variadic]
        found = {}
        for name, parameter in self.parameters.items():
            if parameter.variadic:
                count = len(operands) - len(named)
                found[name], rest = tuple(rest[:count]), rest[count:]
            else:
                found[name] = attrs[name] if name in attrs else rest.pop(0)
        return found

    def operand_names(self, count: int, attrs: Mapping[str, Any]) -> list[str]:
        """The parameter that each of a call's `count` operands is given for."""
        positions = self.arguments(range(count), attrs)
        return [name for name in positions if name not in attrs for _ in leaves(positions[name])]

    def run(self, operands: Sequence[object], attrs: Mapping[str, Any]) -> Any:
        """The function's tensor, or tuple of them, carrying all that the function required."""
        bound = inspect.BoundArguments(self.__signature__, self.arguments(operands, attrs))
        return self._as_result(keeping_requirements(self.function)(*bound.args, **bound.kwargs))

    def _as_result(self, result: object) -> Any:
        if isinstance(result, tuple | list):
            return tuple(map(self._as_result, result))
        if not isinstance(result, Tensor):
            raise DTypeError(f"{self.name} must return a tensor or several, but gave {result!r}")
        return result

    def __get__(self, instance: object, owner: object = None) -> "Op":
        return self  # With this, help() shows an operator as a function, with its signature.

    def __reduce__(self) -> tuple[Any, ...]:
        return lookup("get_op"), (self.name,)

    def __repr__(self) -> str:
        return f"<operator {self.name}>"


def apply_op(call: Call, operands: Sequence[object]) -> Any:
    """Apply a call's operator to `te` tensors, giving a tensor or a tuple of them.

    `operands` has a tensor for each of `call.args`, or a tuple of them for a tuple-typed one.
    What stands for a `Literal` is ignored, and may be None. The result may be an operand itself.
    """
    return call.op.run(with_literals(call.args, operands), call.attrs)


def with_literals(args: Sequence[Expr], operands: Sequence[object]) -> list[Any]:
    """The operands, with a Python number in the place of each literal."""
    result = []
    for arg, operand in zip(args, operands, strict=True):
        if isinstance(arg, Tuple) and isinstance(operand, tuple | list):
            operand = tuple(with_literals(arg.fields, operand))
        result.append(arg.number if isinstance(arg, Literal) else operand)
    return result
