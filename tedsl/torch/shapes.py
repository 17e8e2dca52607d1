"""The results of a call without their values, for `torch.compile`, whose sizes may be symbolic."""

import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch

from tedsl import te
from tedsl.errors import TedslError
from tedsl.ir import Binary, Compare, Const, DataSize, Expr, Select, Unary
from tedsl.torch.calls import Call
from tedsl.tracing.syntax.scope import tracing

Size: TypeAlias = int | torch.SymInt

_OPERATIONS: dict[str, Callable[..., Size]] = {
    **{
        name: getattr(operator, name)
        for name in ["add", "sub", "mul", "floordiv", "mod", "neg", "abs", "lt", "le", "eq", "ne"]
    },
    "min": torch.sym_min,
    "max": torch.sym_max,
    "and": operator.and_,
    "or": operator.or_,
    "not": torch.sym_not,
}


class _NeedsNumbersError(Exception):
    """PyTorch has no symbolic form of a size."""


def fake_results(call: Call, tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    shapes = [tuple(tensor.shape) for tensor in tensors]
    try:
        return _results(call, tensors, shapes)
    except (TedslError, _NeedsNumbersError):
        # Taking a symbolic size as a number makes PyTorch compile again for another.
        return _results(call, tensors, [tuple(map(int, shape)) for shape in shapes])


def _results(
    call: Call, tensors: Sequence[torch.Tensor], shapes: Sequence[Sequence[Size]]
) -> list[torch.Tensor]:
    symbols = {str(size): size for shape in shapes for size in shape if not isinstance(size, int)}
    variables = {name: te.var(name) for name in symbols}
    known: dict[Expr, Size] = {variables[name].raw: size for name, size in symbols.items()}
    placeholders = [
        te.placeholder(
            [variables.get(str(n), n) for n in shape], str(x.dtype).removeprefix("torch.")
        )
        for x, shape in zip(tensors, shapes, strict=True)
    ]
    with tracing(in_place=False):
        results = call.results(placeholders)
    return [
        tensors[0].new_empty(
            [_value(n, known) for n in x.buffer.shape], dtype=getattr(torch, x.dtype)
        )
        for x in results
    ]


def _value(size: Expr, known: dict[Expr, Size]) -> Size:
    if size in known:
        return known[size]
    match size:
        case Const(value):
            return value
        case DataSize():
            return known.setdefault(size, torch.library.get_ctx().new_dynamic_size())
        case Select(condition, a, b):
            return _value(a if _value(condition, known) else b, known)
        case Binary(op, a, b) | Compare(op, a, b) if op in _OPERATIONS:
            return _OPERATIONS[op](_value(a, known), _value(b, known))
        case Unary(op, a) if op in _OPERATIONS:
            return _OPERATIONS[op](_value(a, known))
    raise _NeedsNumbersError
