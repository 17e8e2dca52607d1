"""Run a function of tensors on placeholders that stand for the arrays of a call."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from tedsl.errors import ArgumentError, DefinitionError, DTypeError
from tedsl.lang import Tensor, Value, as_value, compute, keeping_requirements, placeholder, var

_PLAIN = frozenset([int, bool, str, type(None)])


def as_array(value: Any) -> np.ndarray | None:
    """A NumPy view of an array of any library; None for anything else."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, type) or not hasattr(value, "__dlpack__"):
        return None
    try:
        return np.from_dlpack(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DTypeError(f"cannot use this {type(value).__name__} as an array: {error}") from None


def describe(value: Any, dynamic: bool, key: list[Any], arrays: list[Any]) -> None:
    """Append to `key` all that compiling depends on in an argument, and to `arrays` its arrays.

    Equal keys must mean equal kernels, so 1, 1.0 and True differ, as do 0.0 and -0.0.
    """
    kind = type(value)
    if kind in _PLAIN:
        key += kind, value
    elif kind is float:
        key += kind, value.hex()
    elif isinstance(value, list | tuple):
        key += kind, len(value)
        for item in value:
            describe(item, dynamic, key, arrays)
    elif isinstance(value, dict):
        key += kind, len(value)
        for name, item in value.items():
            describe(name, dynamic, key, [])
            describe(item, dynamic, key, arrays)
    elif isinstance(value, np.generic):
        key += kind, value.dtype, value.tobytes()
    elif (array := as_array(value)) is not None:
        key += array.ndim if dynamic else array.shape, array.dtype
        arrays.append(value)
    elif isinstance(value, Value):
        key += Value, value.raw, value.weak
    elif kind in (set, slice):
        key += kind, repr(value), frozenset(value) if kind is set else None
    elif kind.__eq__ is object.__eq__ or isinstance(value, np.dtype):
        key += kind, _hashable(value)
    else:  # Two dataclasses, say, are equal if one holds 1 and the other 1.0.
        key += kind, _hashable(value), repr(value)


def arrays_among(arguments: Any) -> list[Any]:
    """The arrays that a kernel takes in place of a function's arguments."""
    arrays: list[Any] = []
    describe(arguments, False, [], arrays)
    return arrays


def _hashable(value: Any) -> Any:
    try:
        hash(value)
    except TypeError:
        raise DTypeError(
            "an argument that is not an array is compiled in as a constant, so it must be hashable "
            f"or a list, tuple, set or dict, but got a {type(value).__name__}"
        ) from None
    return value


def map_leaves(change: Callable[[Any, str], Any], value: Any, path: str = "") -> Any:
    """Nested lists, tuples and dicts with `change(leaf, its path)` in place of each leaf."""
    if isinstance(value, dict):
        return {key: map_leaves(change, item, f"{path}[{key!r}]") for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value, path)
    items = [map_leaves(change, item, f"{path}[{n}]") for n, item in enumerate(value)]
    if hasattr(value, "_make"):
        return value._make(items)
    return items if isinstance(value, list) else tuple(items)


def leaves(value: Any) -> dict[str, Any]:
    """What nested lists, tuples and dicts hold, in order and by path, leaving out None."""
    found: dict[str, Any] = {}
    map_leaves(lambda leaf, path: found.setdefault(path, leaf), value)
    return {path: leaf for path, leaf in found.items() if leaf is not None}


@dataclass(frozen=True)
class Trace:
    """The computation that a function defines for one signature."""

    name: str
    inputs: list[Tensor]
    """A placeholder for each array, in the order in which `describe` finds them."""
    outputs: list[Tensor]
    """The results, each distinct from the others and from the inputs."""
    structure: Any
    """What the function returned, with the place in `outputs` standing for each tensor."""

    @property
    def arguments(self) -> list[Tensor]:
        """The arguments of a kernel."""
        return [*self.inputs, *self.outputs]

    @property
    def to_schedule(self) -> Tensor | list[Tensor]:
        """What a user's schedule function is given: a lone tensor as it is, and else the list."""
        return self.outputs[0] if self.structure == 0 else self.outputs

    def targets(self, out: Any) -> list[Any]:
        """An array for each output. `out` is nested as the result is, or is a flat list."""
        given, places = leaves(out), leaves(self.structure)
        if len(given) != len(places):
            raise ArgumentError(
                f"{self.name} has {len(places)} results, but out holds {len(given)}"
            )
        if given.keys() == places.keys():
            return [given[path] for path in places]
        if list(given) not in ([""], [f"[{n}]" for n in range(len(given))]):
            raise ArgumentError(
                f"out must be a flat list, or hold out{', out'.join(places)} as the result of "
                f"{self.name} does, but it holds out{', out'.join(given)}"
            )
        return list(given.values())

    def arrange(self, results: Any) -> Any:
        """What a kernel returned, in the form of what the function returned."""
        flat = [results] if len(self.outputs) == 1 else results
        return map_leaves(lambda n, _: None if n is None else flat[n], self.structure)


def trace(
    function: Callable[..., Any],
    args: Sequence[Any],
    kwargs: Mapping[str, Any] | None = None,
    dynamic: bool = False,
) -> Trace:
    """Call `function` with a placeholder for each array. With `dynamic`, each size is symbolic."""
    name = getattr(function, "__name__", "kernel").strip("<>")
    inputs: list[Tensor] = []
    outputs: list[Tensor] = []

    def stand_in(value: Any, path: str) -> Any:
        if (array := as_array(value)) is None:
            return value
        shape = [var(f"{path}_{n}") for n in range(array.ndim)] if dynamic else array.shape
        try:
            inputs.append(placeholder(shape, array.dtype, path))
        except DTypeError as error:
            raise DTypeError(f"{name}: {path} has the {error}") from None
        return inputs[-1]

    def place(result: Any, path: str) -> int | None:
        if result is None:
            return None
        outputs.append(_as_output(result, outputs, path))
        return len(outputs) - 1

    names = _parameter_names(function)
    positional = [map_leaves(stand_in, value, next(names)) for value in args]
    named = {key: map_leaves(stand_in, value, key) for key, value in (kwargs or {}).items()}

    @keeping_requirements
    def define() -> tuple[list[Tensor], dict[str, Any]]:
        # In a dict, the structure is left exactly as it is.
        return outputs, {name: map_leaves(place, function(*positional, **named), name)}

    results, structures = define()
    structure = structures[name]
    if not results:
        raise DefinitionError(f"{name} must return at least one tensor, but gave {structure!r}")
    return Trace(name, inputs, results, structure)


def _as_output(result: Any, earlier: list[Tensor], name: str) -> Tensor:
    """A tensor that a kernel can write: one that is computed, and is not an output already."""
    if not isinstance(result, Tensor):
        try:
            value = as_value(result)
        except DTypeError as error:
            raise DTypeError(f"{name} must return tensors or scalars: {error}") from None
        return compute((), lambda: value, name=name)
    if result.op.definition and not any(result is other for other in earlier):
        return result
    return compute(result.shape, lambda *index: result[index], name=name)


def _parameter_names(function: Callable[..., Any]) -> Iterator[str]:
    """A name for each positional argument, without end."""
    rest, parameters = "args", list[inspect.Parameter]()
    with suppress(TypeError, ValueError):  # A built-in function may have no signature.
        parameters += inspect.signature(function).parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = parameter.name
        elif parameter.kind < parameter.VAR_POSITIONAL:
            yield parameter.name
    yield from (f"{rest}[{n}]" for n in itertools.count())
