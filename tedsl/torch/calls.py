"""A call as its tensors and a text, and the function of tensors that the text stands for.

The text holds the other arguments, so PyTorch can keep it in a graph, and in its caches on disk.
The backward pass of a call is a call too: it adds heads to the tensors, and a mask to the text.
"""

import ast
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError
from tedsl.ir import dtypes
from tedsl.lang import Tensor
from tedsl.lang.nested import leaves, map_leaves
from tedsl.tracing.syntax import array
from tedsl.tracing.trace import Function, attempted

_TENSOR = "<tensor>"
Mask = tuple[bool, ...]
"""For each tensor of a call, whether its gradient is wanted."""


def split(args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[list[torch.Tensor], str]:
    tensors = [leaf for leaf in leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    rest = map_leaves(lambda x: _TENSOR if isinstance(x, torch.Tensor) else x, (args, kwargs))
    return tensors, f"{rest}"


def backward_of(text: str, mask: Mask) -> str:
    return f"{text}\n{mask}"


class _Infinities(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(getattr(math, node.id)) if node.id in ("inf", "nan") else node


class Call(NamedTuple):
    """What a text stands for."""

    function: Function
    backward: Function | None
    arguments: tuple[Sequence[object], Mapping[str, object]]
    masks: Sequence[Mask]

    @staticmethod
    def of(function: Function, backward: Function | None, text: str) -> "Call":
        try:
            trees = (_Infinities().visit(ast.parse(x, mode="eval")) for x in text.split("\n"))
            arguments, *masks = map(ast.literal_eval, trees)
        except (SyntaxError, ValueError):
            raise DTypeError(
                "an operator takes PyTorch's tensors, and Python's numbers, strings, None, lists "
                f"and tuples, but got {text:.200}; bind anything else with functools.partial"
            ) from None
        return Call(function, backward, arguments, masks)

    def results(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """The outputs; for a backward pass, each gradient that is wanted."""
        if not self.masks:
            found = leaves(self._called(self.function, tensors))
            return [array(result) for result in found if result is not None]
        *earlier, mask = self.masks
        inputs, heads = tensors[: len(mask)], tensors[len(mask) :]
        chosen = [x for x, is_wanted in zip(inputs, mask, strict=True) if is_wanted]
        if self.backward and not earlier:
            given = self._by_hand(self.backward, inputs, heads)
            return [x for x, is_wanted in zip(given, mask, strict=True) if is_wanted]
        outputs = self._replace(masks=earlier).results(inputs)
        floats = [output for output in outputs if dtypes.is_float(output.dtype)]
        return te.gradient(floats, chosen, heads)

    def _called(self, function: Function, tensors: Sequence[Tensor], *first: object) -> object:
        given = iter(tensors)
        args, named = map_leaves(lambda x: next(given) if x == _TENSOR else x, self.arguments)
        return attempted(function, lambda each: each(*first, *args, **named))

    def _by_hand(
        self, backward: Function, inputs: Sequence[Tensor], heads: Sequence[Tensor]
    ) -> list[Tensor]:
        """The user's gradients. An empty tensor of bools stands for None."""
        found = leaves(
            self._called(backward, inputs, heads[0] if len(heads) == 1 else tuple(heads))
        )
        given = leaves(self.arguments)
        if len(found) != len(inputs) and given.count(_TENSOR) == given[: len(found)].count(_TENSOR):
            found = [x for x, argument in zip(found, given, strict=False) if argument == _TENSOR]
        if len(found) != len(inputs):
            raise ArgumentError(
                f"backward must return a tensor or None for each of the {len(inputs)} tensors, "
                f"but returned {len(found)} values"
            )
        return [_as_gradient(result, x) for result, x in zip(found, inputs, strict=True)]


def _as_gradient(result: Tensor | None, x: Tensor) -> Tensor:
    if result is None:
        return te.compute((0,), lambda _: False, name="none")
    result = array(result)
    same = result.ndim == x.ndim and te.all(
        *(a == b for a, b in zip(result.shape, x.shape, strict=True))
    )
    te.require(same, f"backward gave a gradient of shape {result.shape} for an input of {x.shape}")
    return result if result.dtype == x.dtype else result.astype(x.dtype)
