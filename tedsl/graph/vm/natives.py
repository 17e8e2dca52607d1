"""Quick versions of functions on lists. A function asks for one with its attribute `native`."""

from collections.abc import Callable, Generator
from types import GeneratorType
from typing import Any

import numpy as np

from tedsl.errors import ArgumentError, BoundsError, ShapeError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.types import FuncType, TensorType, Type, TypeCall
from tedsl.graph.vm.values import PersistentList, is_list


def _outside(index: int, items: PersistentList) -> BoundsError:
    return BoundsError(f"index {index} is out of range for a list of length {items.length}")


def _nth(items: PersistentList, position: np.ndarray) -> Any:
    if not 0 <= (index := position.item()) < items.length:
        raise _outside(index, items)
    return items.get(index)


def _update(items: PersistentList, position: np.ndarray, value: object) -> PersistentList:
    if not 0 <= (index := position.item()) < items.length:
        raise _outside(index, items)
    return items.replaced(index, value)


def _replicate(count: np.ndarray, value: object) -> PersistentList:
    if count < 0:
        raise ArgumentError(f"a list cannot have {count} elements")
    return PersistentList.of([value] * count.item())


def _map(function: Callable[[Any], Any], items: PersistentList) -> Generator[Any, Any, Any]:
    results = []
    for item in items:
        result = function(item)
        results.append((yield result) if type(result) is GeneratorType else result)
    return PersistentList.of(results)


def _alike(items: PersistentList, first_axis: int, verb: str) -> list[np.ndarray]:
    """The tensors of a list, once it is sure that their sizes agree from one axis on."""
    arrays = list(items)
    shapes = list(dict.fromkeys([array.shape for array in arrays]))
    if not shapes:
        raise ShapeError(f"cannot {verb} an empty list")
    for shape in shapes:
        if shape[first_axis:] != shapes[0][first_axis:]:
            raise ShapeError(f"cannot {verb} tensors of shapes {shapes[0]} and {shape}")
    return arrays


def _rows(array: np.ndarray) -> PersistentList:
    return PersistentList.of([array[n, ...] for n in range(len(array))])


# Each with the kinds of its parameters.
_NATIVES: dict[str, tuple[Callable[..., Any], list[str]]] = {
    "nth": (_nth, ["list", "int"]),
    "update": (_update, ["list", "int", "value"]),
    "length": (lambda items: np.array(items.length, "int32"), ["list"]),
    "replicate": (_replicate, ["int", "value"]),
    "map": (_map, ["function", "list"]),
    "rows": (_rows, ["array"]),
    "join": (lambda items: np.concatenate(_alike(items, 1, "concatenate")), ["list"]),
    "stack": (lambda items: np.array(_alike(items, 0, "stack")), ["list"]),
}


def _kind(type: Type) -> str:
    if isinstance(type, TensorType):
        return "array" if type.ndim else "int" if type.dtype == "int32" else "value"
    if isinstance(type, TypeCall) and is_list(type.func.data):
        return "list"
    return "function" if isinstance(type, FuncType) else "value"


def native_code(name: Any, signature: FuncType) -> Callable[..., Any]:
    """The code for a function of this type whose attribute `native` is `name`."""
    code, kinds = _NATIVES.get(name, (None, []))
    if code is None or list(map(_kind, signature.arg_types)) != kinds:
        raise GraphError(f"there is no native function {name!r} of type {signature}")
    return code
