"""Algebraic data types and their constructors."""

from __future__ import annotations

from collections.abc import Iterable

from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import Expr, listed
from tedsl.graph.ir.types import FuncType, GlobalTypeVar, Type, TypeVar, as_type
from tedsl.lang.sizes import check_name


class Constructor(Expr):
    """One way to make a value of a data type, from fields of the types `inputs`. Call it."""

    __match_args__ = ("name",)
    is_function = True

    def __init__(self, name: str, inputs: Iterable[Type], belong_to: GlobalTypeVar) -> None:
        self.name = self.name_hint = check_name(name)
        self.inputs = tuple(map(as_type, inputs))
        (self.belong_to,) = listed([belong_to], GlobalTypeVar, "what a constructor belongs to")

    @property
    def data(self) -> TypeData:
        data = self.belong_to.data
        if data is None or self not in data.constructors:
            raise GraphError(f"no TypeData of {self.belong_to.name} lists {self.name}")
        return data

    @property
    def tag(self) -> int:
        """Its place among the constructors of its type."""
        return self.data.constructors.index(self)

    @property
    def signature(self) -> FuncType:
        return FuncType(self.inputs, self.belong_to(*self.data.type_vars), self.data.type_vars)


class TypeData:
    """The definition of the algebraic data type `header`: its parameters and constructors."""

    def __init__(
        self,
        header: GlobalTypeVar,
        type_vars: Iterable[TypeVar],
        constructors: Iterable[Constructor],
    ) -> None:
        (self.header,) = listed([header], GlobalTypeVar, "the header of a data type")
        self.type_vars = listed(type_vars, TypeVar, f"the parameters of {header.name}")
        self.constructors = listed(constructors, Constructor, f"the constructors of {header.name}")
        if any(constructor.belong_to is not header for constructor in self.constructors):
            raise GraphError(f"a constructor of {header.name} belongs to another type")
        if len({constructor.name for constructor in self.constructors}) < len(self.constructors):
            raise GraphError(f"two constructors of {header.name} have the same name")
        header.data = self
