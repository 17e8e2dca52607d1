"""The types of graph values. They are immutable and hashable, and compare by value.

A size is a Python int, an expression of `te.var`s, or `Any()`. Since `==` on size expressions
builds a formula, compare single sizes with `same_size`, and whole types with `==`.
"""

from __future__ import annotations

import typing
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, ClassVar

from numpy.typing import DTypeLike

from tedsl import ir
from tedsl.errors import DTypeError, ShapeError
from tedsl.graph.errors import TypeCheckError
from tedsl.graph.lazy import lookup
from tedsl.lang import Value
from tedsl.lang.sizes import MOST_AXES, as_size, check_name
from tedsl.lang.value import size_value

if TYPE_CHECKING:
    from tedsl.graph.ir.data_types import TypeData

DEEPEST_TYPE = 64


class Any:
    """A size that is known only at run time, written `?`. There is one instance, `ANY`."""

    _instance: ClassVar[Any | None] = None

    def __new__(cls) -> Any:
        cls._instance = cls._instance or super().__new__(cls)
        return cls._instance

    def __repr__(self) -> str:
        return "?"


ANY = Any()


def as_graph_size(size: object) -> typing.Any:
    """A size in the form that types hold. One that depends on data becomes `ANY`."""
    if size is ANY or (type(size) is int and 0 <= size < 2**63):
        return size
    if size is None or (isinstance(size, int) and size < 0):
        raise ShapeError(f"a size cannot be negative or None, but got {size}; use graph.Any()")
    expr = as_size(size, "a size of a tensor type")
    return ANY if ir.find(ir.DataSize, expr) else size_value(expr)


def size_key(size: object) -> typing.Any:
    """A stand-in for a size that can be hashed and compared."""
    return size.raw if isinstance(size, Value) else size


def same_size(a: object, b: object) -> bool:
    """Whether two sizes are plainly equal at run time, which two `ANY`s need not be."""
    return a is not ANY and size_key(a) == size_key(b)


class Type:
    """The base of all types. `parts` are the types directly inside this one."""

    parts: tuple[Type, ...] = ()
    depth = 0

    def _hold(self, parts: Iterable[Type]) -> None:
        self.parts = tuple(map(as_type, parts))
        self.depth = 1 + max((part.depth for part in self.parts), default=0)
        if self.depth > DEEPEST_TYPE:
            raise TypeCheckError(f"a type is nested more than {DEEPEST_TYPE} deep")

    def with_parts(self, parts: Iterable[Type]) -> Type:
        return self

    def head(self) -> typing.Any:
        """What tells this type from others with the same parts."""
        return id(self)

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        return self.head() == other.head() and self.parts == other.parts

    def __hash__(self) -> int:
        return hash((self.head(), self.parts))

    def __repr__(self) -> str:
        return lookup("Spelling")().type(self)


def as_type(value: typing.Any) -> Type:
    if isinstance(value, GlobalTypeVar):
        return value()
    if not isinstance(value, Type):
        raise DTypeError(f"expected a type, such as graph.TensorType, but got {value!r}")
    return value


class TensorType(Type):
    """A tensor of one rank and dtype.

    >>> from tedsl import graph, te
    >>> graph.TensorType((te.var("n"), graph.Any(), 3), "int8")
    Tensor[(n, ?, 3), int8]
    """

    __match_args__ = ("shape", "dtype")

    def __init__(self, shape: object, dtype: DTypeLike = "float32") -> None:
        sizes = shape if isinstance(shape, Iterable) and not isinstance(shape, str) else [shape]
        self.shape: tuple[typing.Any, ...] = tuple(map(as_graph_size, sizes))
        if len(self.shape) > MOST_AXES:
            raise ShapeError(f"a tensor has {len(self.shape)} axes, but the limit is {MOST_AXES}")
        self.dtype = ir.dtypes.canonical(dtype)
        self._head = (tuple(map(size_key, self.shape)), self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def concrete_shape(self) -> tuple[int, ...]:
        """Relay's name for a shape that must be static."""
        if not self.is_static:
            raise ShapeError(f"the shape {self.shape} is not static")
        return self.shape

    @property
    def is_static(self) -> bool:
        return all(type(size) is int for size in self.shape)

    def head(self) -> typing.Any:
        return self._head


class TupleType(Type):
    """A fixed number of values, each of its own type."""

    __match_args__ = ("fields",)

    def __init__(self, fields: Iterable[Type]) -> None:
        self._hold(fields)
        self.fields = self.parts

    def with_parts(self, parts: Iterable[Type]) -> Type:
        return TupleType(parts)

    def head(self) -> typing.Any:
        return len(self.parts)


class TypeVar(Type):
    """A parameter of a polymorphic function or data type. Each one made is a different one."""

    def __init__(self, name: str) -> None:
        self.name = check_name(name)


class FuncType(Type):
    """A function, for any choice of its `type_params`."""

    __match_args__ = ("arg_types", "ret_type")

    def __init__(
        self, arg_types: Iterable[Type], ret_type: Type, type_params: Iterable[TypeVar] = ()
    ) -> None:
        self._hold([*arg_types, ret_type])
        self.arg_types, self.ret_type = self.parts[:-1], self.parts[-1]
        self.type_params = tuple(type_params)

    def with_parts(self, parts: Iterable[Type]) -> Type:
        *arg_types, ret_type = parts
        return FuncType(arg_types, ret_type, self.type_params)

    def head(self) -> typing.Any:
        return len(self.parts), self.type_params


class GlobalTypeVar:
    """The name of an algebraic data type. Call it on types to get one: `List(TensorType(...))`."""

    def __init__(self, name: str) -> None:
        self.name = check_name(name)
        self.data: TypeData | None = None

    def __call__(self, *args: Type) -> TypeCall:
        return TypeCall(self, args)

    def __repr__(self) -> str:
        return f"GlobalTypeVar({self.name!r})"


class TypeCall(Type):
    """An algebraic data type, with a type for each of its parameters."""

    __match_args__ = ("func", "args")

    def __init__(self, func: GlobalTypeVar, args: Iterable[Type] = ()) -> None:
        self._hold(args)
        self.func, self.args = func, self.parts

    def with_parts(self, parts: Iterable[Type]) -> Type:
        return TypeCall(self.func, parts)

    def head(self) -> typing.Any:
        return self.func.name, len(self.parts)


def walk_type(*roots: Type) -> Iterator[Type]:
    """The types and all that is inside them, outermost first."""
    pending = list(roots[::-1])
    while pending:
        yield (current := pending.pop())
        pending += current.parts[::-1]


def map_type(root: Type, rule: Callable[[Type], Type | None]) -> Type:
    """Replace the outermost types for which `rule` gives something."""
    if (replacement := rule(root)) is not None:
        return replacement
    parts = [map_type(part, rule) for part in root.parts]
    unchanged = all(new is old for new, old in zip(parts, root.parts, strict=True))
    return root if unchanged else root.with_parts(parts)


def map_sizes(root: Type, change: Callable[[Value], typing.Any]) -> Type:
    """Apply `change` to each symbolic size."""

    def rule(part: Type) -> Type | None:
        if not isinstance(part, TensorType) or part.is_static:
            return None
        return TensorType(
            [change(s) if isinstance(s, Value) else s for s in part.shape], part.dtype
        )

    return map_type(root, rule)


def unpacked(root: Type) -> typing.Any:
    """A type with Python's tuples in the place of tuple types."""
    return tuple(map(unpacked, root.fields)) if isinstance(root, TupleType) else root


def tensor_types(root: Type) -> list[TensorType]:
    """The tensor types in a type, from left to right: the leaves of a nested tuple, say."""
    return [part for part in walk_type(root) if isinstance(part, TensorType)]


def size_variables(*sizes: object) -> list[ir.Var]:
    """The `te.var`s in sizes, in types and in nested tuples of them, in order of appearance."""
    found: dict[ir.Var, None] = {}
    for size in sizes:
        if isinstance(size, Value):
            found.update(dict.fromkeys(ir.find(ir.Var, size.raw)))
        elif isinstance(size, Type | tuple):
            inner = size if isinstance(size, tuple) else [t.shape for t in tensor_types(size)]
            found.update(dict.fromkeys(size_variables(*inner)))
    return list(found)
