"""Arrays of tensors: tensor_arrays.tedsl, filled in for a dtype and a shape on demand."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from string import Template
from typing import TYPE_CHECKING, Any

from numpy.typing import DTypeLike

from tedsl.errors import DTypeError, ShapeError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.spelling import VERSION
from tedsl.graph.ir.types import ANY, GlobalTypeVar, TensorType, TypeCall
from tedsl.graph.text.parser import parse_into
from tedsl.graph.typing.infer import type_of
from tedsl.ir import dtypes

if TYPE_CHECKING:
    from tedsl.graph.prelude.lists import Prelude

Shape = tuple[Any, ...]
HIGHEST_GENERIC_RANK = 6


@cache
def _templates() -> dict[str, str]:
    """The text of each function, from its parameters on."""
    text = files("tedsl.graph.prelude").joinpath("tensor_arrays.tedsl").read_text("utf-8")
    return dict(re.findall(r"^def @(\w+)(.*?^})", text, re.MULTILINE | re.DOTALL))


def _has_all(template: str, words: dict[str, str]) -> bool:
    return words.keys() >= set(Template(template).get_identifiers())


class Family:
    """A type of slot and the functions on arrays of it. The generic family's shape is None."""

    def __init__(self, mod: Module, dtype: DTypeLike, shape: object) -> None:
        self.mod, self.dtype = mod, dtypes.canonical(dtype)
        self.shape = None if shape is None else TensorType(shape).shape
        if self.shape is None:
            self.suffix, self.type_name = f"_{self.dtype}", f"tensor_{self.dtype}_t"
            self.cases = {f"tensor{k}": (ANY,) * k for k in range(HIGHEST_GENERIC_RANK + 1)}
            return
        if not all(size is ANY or isinstance(size, int) for size in self.shape):
            raise ShapeError(
                f"a tensor array's sizes are ints or graph.Any(), but got {self.shape}"
            )
        self.suffix = f"_{self.dtype}_{'_'.join(map(str, self.shape)) or 'scalar'}"
        self.type_name = f"static_tensor{self.suffix}_t"
        self.cases = {"tensor_constructor": self.shape}

    def name(self, short: str) -> str:
        return self.type_name if short == "tensor_t" else short + self.suffix

    def get(self, short: str) -> Any:
        """The type, constructor or function that has this name in every family."""
        data = self.define_type()
        if short == "tensor_t":
            return data.header
        if short == "tensor_nil" or short in self.cases:
            return next(c for c in data.constructors if c.name == self.name(short))
        self.register()
        if self.name(short) not in self.mod:
            there = [name for name in self._functions() if self.name(name) in self.mod]
            raise GraphError(f"{self.type_name} has no {short}; it has {', '.join(there)}")
        return self.mod.get_global_var(self.name(short))

    def define_type(self) -> TypeData:
        if self.type_name not in self.mod.type_definitions:
            header = GlobalTypeVar(self.type_name)
            fields = {name: [TensorType(shape, self.dtype)] for name, shape in self.cases.items()}
            made = [
                Constructor(self.name(n), f, header)
                for n, f in {"tensor_nil": [], **fields}.items()
            ]
            self.mod[header] = TypeData(header, [], made)
        return self.mod.type_definitions[self.type_name]

    def register(self) -> None:
        for short in self._functions():
            self.define(short)

    def _functions(self) -> list[str]:
        if self.shape is not None:
            return list(_templates())
        shared = [n for n in _templates() if n not in ("tensor_get_data", "tensor_array_unstack")]
        return shared + [f"tensor_array_unstack_{case}" for case in list(self.cases)[1:]]

    def define(self, short: str, replace: bool = False, **changes: str) -> None:
        """Add one function to the module, if the family has it. `changes` replace words."""
        if self.name(short) in self.mod and not replace:
            return
        cases = {name: {**self._words(shape), **changes} for name, shape in self.cases.items()}
        stem, _, last = short.rpartition("_")
        template = _templates()[stem if last in cases else short]

        def for_each_rank(part: re.Match[str]) -> str:
            fitting = [words for words in cases.values() if _has_all(part[1], words)]
            return "".join(map(Template(part[1]).substitute, fitting))

        # A generic family has all its types at rank 1, and a static one has only one rank.
        words = cases.get(last) or cases.get("tensor1") or cases["tensor_constructor"]
        if _has_all(template, words):
            text = Template(re.sub("<<(.*?)>>", for_each_rank, template, flags=re.DOTALL))
            parse_into(
                self.mod, f"tedsl graph {VERSION} def @{self.name(short)}{text.substitute(words)}"
            )

    def slot_for(self, shape: Shape) -> tuple[Family, str] | None:
        """The family of this kind that holds tensors of a shape, and its constructor for them."""
        family = self if self.shape is None else Family(self.mod, self.dtype, shape)
        case = f"tensor{len(shape)}" if self.shape is None else "tensor_constructor"
        family.define_type()
        return (family, family.name(case)) if case in family.cases else None

    def _words(self, shape: Shape) -> dict[str, str]:
        unwritten = "a slot was never written"
        words = {
            "Index": "Tensor[(), int32]",
            "Indices": indices_type(None),
            "Lengths": indices_type(None),
            "suffix": self.suffix,
            "nil": self.name("tensor_nil"),
            "unwritten": unwritten,
            "unfit": unwritten
            + (", or has a rank that does not fit" if self.shape is None else ""),
        }
        related = {"Value": shape, "Stack": (ANY, *shape)}
        if shape:
            related.update(Row=shape[1:], Rows=(ANY, *shape[1:]))
        for word, other in related.items():
            if found := self.slot_for(other):
                words[word], words[word.lower()] = found[0].type_name, found[1]
                words[f"{word}Tensor"] = str(TensorType(other, self.dtype))
                words[f"{word.lower()}_nil"] = found[0].name("tensor_nil")
        return {
            **words,
            "T": words["Value"],
            "wrap": words["value"],
            "Tensor": words["ValueTensor"],
        }


def indices_type(shape: object) -> str:
    stated = TensorType((ANY,) if shape is None else shape, "int32")
    if stated.ndim != 1 or not (stated.is_static or stated.shape[0] is ANY):
        raise ShapeError(
            f"indices and lengths have one size, an int or Any(), but got {stated.shape}"
        )
    return str(stated)


class StaticTensorArrayOps:
    """The tensor arrays of one dtype and shape, in which a size may be `graph.Any()`.

    >>> from tedsl import graph
    >>> p = graph.Prelude()
    >>> graph.StaticTensorArrayOps(p, "float32", (3, 2)).register()
    >>> unstack = p.get_var_static("tensor_array_unstack", "float32", (3, 2))
    >>> graph.type_of(unstack(graph.var("x", (3, 2))))
    List[static_tensor_float32_2_t]
    """

    def __init__(self, prelude: Prelude, dtype: DTypeLike, shape: object) -> None:
        self._family = Family(prelude.mod, dtype, TensorType(shape).shape)
        self.prelude, self.dtype, self.shape = prelude, self._family.dtype, self._family.shape

    def register(self) -> None:
        """Add the family's type and functions to the module, unless they are there."""
        self._family.register()

    def get_name(self, name: str) -> str:
        return self._family.name(name)

    def get_var(self, name: str) -> Any:
        return self._family.get(name)

    def define_tensor_array_scatter(
        self, indices_shape: object = None, force_update: bool = False
    ) -> None:
        """Define scatter for indices of this shape. Only `force_update` replaces a definition."""
        self._family.define(
            "tensor_array_scatter", force_update, Indices=indices_type(indices_shape)
        )

    def define_tensor_array_split(
        self, value_shape: object = None, lengths_shape: object = None, force_update: bool = False
    ) -> None:
        """Define split for arguments of these shapes. Only `force_update` replaces a definition."""
        value = Family(
            self.prelude.mod, self.dtype, self.shape if value_shape is None else value_shape
        )
        value.define_type()
        self._family.define(
            "tensor_array_split",
            force_update,
            Value=value.type_name,
            value=value.name("tensor_constructor"),
            Lengths=indices_type(lengths_shape),
        )


def get_tensor_array_shape(expr: object, dtype: DTypeLike, prelude: Prelude) -> Shape | None:
    """The shape of the slots of a static tensor array of this dtype, or None for a generic one."""
    found = slot = type_of(expr, prelude.mod)
    if isinstance(found, TypeCall) and found.func.name == "List":
        slot = found.args[0]
    if isinstance(slot, TypeCall) and slot.func.data:
        held = [
            t for c in slot.func.data.constructors for t in c.inputs if isinstance(t, TensorType)
        ]
        for shape in (None, *(tensor.shape for tensor in held[:1])):
            if Family(prelude.mod, dtype, shape).type_name == slot.func.name:
                return shape
    raise DTypeError(f"expected a tensor array of {dtypes.canonical(dtype)}, but got {found}")
