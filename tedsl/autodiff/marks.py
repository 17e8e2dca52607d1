"""What a computation's `attrs` tell `gradient`, where its formula alone cannot."""

from collections.abc import Callable
from functools import cache
from typing import Literal

from tedsl.errors import DTypeError
from tedsl.lang import Operation, Tensor, compute

Ties = Literal["even", "first", "second"]
"""Which operand of a maximum or minimum gets the gradient if they are equal."""

_TIES, _CONSTANT, STAND_IN = "gradient.ties", "gradient.constant", "gradient.stand_in"


def breaking_ties(tensor: Tensor, ties: Ties) -> Tensor:
    """Mark a new tensor. In a reduction, "first" means the first of the equal elements."""
    tensor.op.attrs[_TIES] = ties
    return tensor


def ties_of(op: Operation) -> Ties:
    return op.attrs.get(_TIES, "even")


def held_constant(tensor: Tensor) -> Tensor:
    """Mark a new tensor as one through which no gradient flows."""
    tensor.op.attrs[_CONSTANT] = True
    return tensor


def is_held_constant(op: Operation) -> bool:
    return _CONSTANT in op.attrs


def differentiated_as(tensor: Tensor, stand_in: Callable[[], Tensor]) -> Tensor:
    """Mark a new tensor as having the gradient of another, made of what this one depends on."""
    tensor.op.attrs[STAND_IN] = cache(stand_in)
    return tensor


def stand_in_for(op: Operation) -> Tensor | None:
    return op.attrs[STAND_IN]() if STAND_IN in op.attrs else None


def stop_gradient(tensor: Tensor) -> Tensor:
    """A copy of `tensor` that `gradient` takes for a constant, like PyTorch's `detach`."""
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"stop_gradient needs a tensor, but got {tensor!r}")
    return held_constant(compute(tensor.shape, tensor.__call__, name=f"{tensor.name}.stopped"))
