"""A function's parameters as the schema of a PyTorch operator."""

import inspect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch

from tedsl.tracing.trace import Function

_SCALARS = {kind.__name__: kind for kind in (bool, int, float, str)}
_STARRED = 8  # How many tensors the schema has room for, where the function takes `*args`.


class _Parameter(NamedTuple):
    name: str
    kind: type
    by_position: bool


class Schema:
    """A parameter is a tensor, unless its annotation or its default is a plain scalar.

    Each is optional, with None for one that was left out.
    """

    def __init__(self, function: Function) -> None:
        self.parameters: list[_Parameter] = []
        for each in inspect.signature(function).parameters.values():
            if each.kind is each.VAR_POSITIONAL:
                names = (f"{each.name}_{n}" for n in range(_STARRED))
                self.parameters += [_Parameter(name, torch.Tensor, True) for name in names]
            elif each.kind is not each.VAR_KEYWORD:
                hint = getattr(each.annotation, "__name__", str(each.annotation))
                kind = _SCALARS.get(hint) or _SCALARS.get(type(each.default).__name__, torch.Tensor)
                self.parameters.append(_Parameter(each.name, kind, each.kind < each.KEYWORD_ONLY))
        self._places = {each.name: n for n, each in enumerate(self.parameters)}
        self._positional = sum(each.by_position for each in self.parameters)

    def __str__(self) -> str:
        names = (x.name if x.name.isascii() else f"_{n}" for n, x in enumerate(self.parameters))
        typed = (
            f"{x.kind.__name__}? {name}=None"
            for x, name in zip(self.parameters, names, strict=True)
        )
        return f"({', '.join(typed)}) -> Tensor[]"

    def values(self, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object] | None:
        """The operator's arguments for a call; None if the schema cannot hold them."""
        given = dict(enumerate(args))
        for name, value in kwargs.items():
            if self._places.get(name, -1) < len(args):
                return None
            given[self._places[name]] = value
        if len(args) > self._positional:
            return None
        for n, value in given.items():
            if (
                torch.Tensor if isinstance(value, torch.Tensor) else type(value)
            ) is not self.parameters[n].kind:
                return None
        return [given.get(n) for n in range(len(self.parameters))]

    def call(self, values: Sequence[object]) -> tuple[tuple[object, ...], dict[str, object]]:
        """The inverse of `values`."""
        args, kwargs = list[object](), dict[str, object]()
        for n, (each, value) in enumerate(zip(self.parameters, values, strict=False)):
            if value is not None and each.by_position and n == len(args):
                args.append(value)
            elif value is not None:
                kwargs[each.name] = value
        return tuple(args), kwargs
