"""Making types agree: holes for what is not known yet, and how sizes meet."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from tedsl import ir
from tedsl.errors import DTypeError, ShapeError
from tedsl.graph.errors import TypeCheckError
from tedsl.graph.ir.types import (
    ANY,
    FuncType,
    TensorType,
    Type,
    map_sizes,
    map_type,
    same_size,
    size_variables,
    walk_type,
)
from tedsl.lang import Value, decided
from tedsl.lang.value import as_index


class Hole(Type):
    """A type that is not known yet. Once it is, it is `target`."""

    def __init__(self) -> None:
        self.target: Type | None = None
        self.waiting: list[Callable[[], None]] = []


def resolved(root: Type) -> Type:
    """The type with every filled hole replaced."""
    if type(root) is TensorType:
        return root
    chain = []
    while isinstance(root, Hole) and root.target is not None:
        chain.append(root)
        root = root.target
    root = map_type(root, lambda t: resolved(t) if isinstance(t, Hole) and t.target else None)
    for hole in chain[1:]:
        hole.target = root
    return root


def holes(*roots: Type) -> list[Hole]:
    """The open holes in types that are already resolved."""
    return [part for part in walk_type(*roots) if isinstance(part, Hole)]


def substituted(root: Type, types: Mapping[Any, Type]) -> Type:
    """The type with type variables replaced."""
    return map_type(root, types.get) if types else root


def instantiated(signature: Type) -> tuple[Type, list[Hole]]:
    """A polymorphic function's type with a new hole for each type parameter, and those holes."""
    if not isinstance(signature, FuncType) or not signature.type_params:
        return signature, []
    fresh = {parameter: Hole() for parameter in signature.type_params}
    plain = FuncType(signature.arg_types, signature.ret_type)
    return substituted(plain, fresh), list(fresh.values())


def _differ(a: object, b: object) -> bool:
    return a is not ANY and b is not ANY and not same_size(a, b) and decided(a == b) is False


def unify(actual: Type, expected: Type, widening: Sequence[Hole] = ()) -> Type:
    """Fill holes so that the types agree, and give the most exact type that covers both.

    Sizes agree unless they are sure to differ; the executor checks the others. A hole among
    `widening` that is already filled grows to cover what it meets.
    """
    if isinstance(expected, Hole) and expected.target and any(expected is h for h in widening):
        expected.target = unify(actual, expected.target)
        return expected
    a, b = _outermost(actual), _outermost(expected)
    if a is b:
        return a
    if isinstance(b, Hole) or isinstance(a, Hole):
        return _fill(b, a) if isinstance(b, Hole) else _fill(a, b)  # type: ignore[arg-type]
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return _join_tensors(a, b)
    a, b = instantiated(a)[0], instantiated(b)[0]
    if type(a) is not type(b) or a.head() != b.head():
        raise TypeCheckError(f"{resolved(a)} is not {resolved(b)}")
    if isinstance(a, FuncType) and isinstance(b, FuncType):
        a = with_sizes_of(a, b.arg_types)
    return a.with_parts([unify(x, y, widening) for x, y in zip(a.parts, b.parts, strict=True)])


def _outermost(root: Type) -> Type:
    while isinstance(root, Hole) and root.target is not None:
        root = root.target
    return root


def _fill(hole: Hole, content: Type) -> Type:
    content = resolved(content)
    if any(hole is other for other in holes(content)):
        raise TypeCheckError(f"a type would have to contain itself, as in {content}")
    hole.target = content
    for wake in hole.waiting:
        wake()
    return content


def _join_tensors(a: TensorType, b: TensorType) -> TensorType:
    if a == b:
        return a
    if a.dtype != b.dtype:
        raise DTypeError(f"{a.dtype} is not {b.dtype}")
    if a.ndim != b.ndim or any(map(_differ, a.shape, b.shape)):
        raise ShapeError(f"shape {a.shape} is not {b.shape}")
    sizes = zip(a.shape, b.shape, strict=True)
    return TensorType([x if same_size(x, y) else ANY for x, y in sizes], a.dtype)


def size_pairs(formal: Iterable[Type], actual: Iterable[Type]) -> list[tuple[Any, Any]]:
    """The sizes that lie in the same places of two lists of types, outside function types."""
    pairs: list[tuple[Any, Any]] = []
    for a, b in zip(formal, actual, strict=False):
        if isinstance(a, TensorType) and isinstance(b, TensorType):
            pairs += zip(a.shape, b.shape, strict=False)
        elif type(a) is type(b) and not isinstance(a, FuncType):
            pairs += size_pairs(a.parts, b.parts)
    return pairs


def size_bindings(function: FuncType, arguments: Sequence[Type]) -> dict[ir.Var, Any]:
    """What a call changes the size variables of a function's parameters to: a size, or `ANY`."""
    pairs = size_pairs(map(resolved, function.arg_types), map(resolved, arguments))
    found: dict[ir.Var, Any] = {}
    for formal, actual in pairs:
        if isinstance(formal, Value) and isinstance(formal.raw, ir.Var) and actual is not ANY:
            found.setdefault(formal.raw, actual)
    for formal, actual in pairs:
        for variable in size_variables(formal) if same_size(formal, actual) else ():
            found.setdefault(variable, Value(variable, "index"))
    sizes = {v: found.get(v, ANY) for formal, _ in pairs for v in size_variables(formal)}
    return {v: size for v, size in sizes.items() if getattr(size, "raw", None) is not v}


def resized(root: Type, bindings: Mapping[ir.Var, object]) -> Type:
    """The type with size variables replaced. A size that uses one bound to `ANY` becomes `ANY`."""
    known = {v: as_index(size, "a size") for v, size in bindings.items() if size is not ANY}
    unknown = bindings.keys() - known.keys()

    def change(size: Value) -> Any:
        return (
            ANY if size.raw.variables & unknown else Value(ir.substitute(size.raw, known), "index")
        )

    return map_sizes(resolved(root), change) if bindings else root


def with_sizes_of(function: FuncType, arguments: Sequence[Type]) -> Type:
    """A function's type as it is for arguments of these types."""
    return resized(function, size_bindings(function, arguments))
