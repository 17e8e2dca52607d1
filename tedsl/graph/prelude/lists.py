"""The prelude: lists, options and their functions, from prelude.tedsl."""

from functools import cache
from importlib.resources import files
from typing import Any

from numpy.typing import DTypeLike

from tedsl.errors import DTypeError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.types import TensorType
from tedsl.graph.prelude.tensor_arrays import Family
from tedsl.graph.text.parser import parse


@cache
def _text() -> str:
    return files("tedsl.graph.prelude").joinpath("prelude.tedsl").read_text("utf-8")


class Prelude:
    """Adds the prelude to a module, or to a new one, and offers its names as attributes.

    They are the types `List` and `Option`; the constructors `Cons`, `Nil`, `Some` and `Nothing`;
    and `hd`, `tl`, `nth`, `update`, `length`, `replicate`, `map`, `foldl`, `foldr`, `foldr1`,
    `concat`, `filter`, `zip`, `rev` and `sum`. Tensor arrays join the module when first looked up.

    >>> from tedsl import graph
    >>> p = graph.Prelude()
    >>> graph.type_of(p.Cons(graph.const(1.5), p.Nil()))
    List[Tensor[(), float32]]
    """

    def __init__(self, mod: Module | None = None) -> None:
        if not isinstance(mod, Module | None):
            raise DTypeError(f"Prelude needs a graph.Module, but got a {type(mod).__name__}")
        self.mod, own = Module() if mod is None else mod, parse(_text())
        names = [
            *(data.header for data in own.type_definitions.values()),
            *map(own.get_global_var, own),
        ]
        taken = [name.name for name in names if name in self.mod]
        if 0 < len(taken) < len(names):
            raise GraphError(f"the module already defines {', '.join(taken)}, as the prelude does")
        for name in () if taken else names:
            self.mod[name] = own[name]
        self._names: dict[str, Any] = {name: self.mod.get_global_var(name) for name in own}
        for data in map(self.mod.type_definitions.__getitem__, own.type_definitions):
            self._names[data.header.name] = data.header
            self._names.update((c.name, c) for c in data.constructors)
        self._names.update(l=self.List, cons=self.Cons, nil=self.Nil)  # As Relay spells them.

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("_names", ()):
            raise AttributeError(f"the prelude has no {name!r}")
        return self._names[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._names]

    def get_name(self, name: str, dtype: DTypeLike) -> str:
        """The full name of a part of the generic tensor arrays; the type is "tensor_t"."""
        return Family(self.mod, dtype, None).name(name)

    def get_var(self, name: str, dtype: DTypeLike) -> Any:
        """A function, a constructor or the type ("tensor_t") of the generic tensor arrays."""
        return Family(self.mod, dtype, None).get(name)

    def get_name_static(self, name: str, dtype: DTypeLike, shape: object) -> str:
        """The full name of a part of the static tensor arrays of this shape."""
        return Family(self.mod, dtype, TensorType(shape).shape).name(name)

    def get_var_static(self, name: str, dtype: DTypeLike, shape: object) -> Any:
        """A function, a constructor or the type ("tensor_t") of the static tensor arrays."""
        return Family(self.mod, dtype, TensorType(shape).shape).get(name)
