"""Run a function of tensors on placeholders that stand for the arrays of a call."""

import inspect
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from tedsl.errors import ArgumentError, DefinitionError, DTypeError
from tedsl.lang import Tensor, as_value, compute, keeping_requirements, placeholder, var
from tedsl.lang.nested import map_leaves, map_with_paths
from tedsl.tracing.new_arrays import with_new_tensors
from tedsl.tracing.signatures import as_array
from tedsl.tracing.syntax import array
from tedsl.tracing.syntax.scope import tracing
from tedsl.tracing.syntax.views import owned, snapshot

Function = Callable[..., object]
T = TypeVar("T")


@dataclass(frozen=True)
class Trace:
    """The computation that a function defines for one signature."""

    name: str
    inputs: list[Tensor]
    """A placeholder for each array, in the order in which `describe` finds them."""
    outputs: list[Tensor]
    """The results, each distinct from the others and from the inputs."""
    structure: object
    """What the function returned, with the place in `outputs` standing for each tensor."""
    written: tuple[int, ...] = ()
    """The inputs that the function assigned into. The first outputs are their new contents."""

    @property
    def arguments(self) -> list[Tensor]:
        """The arguments of a kernel."""
        return [*self.inputs, *self.outputs]

    @property
    def to_schedule(self) -> Tensor | list[Tensor]:
        """What a user's schedule function is given: a lone tensor as it is, and else the list."""
        lone = len(self.outputs) == 1 and self.structure in (0, None)
        return self.outputs[0] if lone else self.outputs

    def targets(self, out: object) -> list[object]:
        """An array for each output. `out` is nested as the result is, or is a flat list."""
        given, places = _by_path(out), _by_path(self.structure)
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

    def flat(self, results: object) -> Sequence[object]:
        """What a kernel returned, as one array for each output."""
        return results if isinstance(results, tuple) else [results]

    def arrange(self, arrays: Sequence[object]) -> object:
        """An array for each output, in the form of what the function returned."""
        return map_leaves(lambda n: None if n is None else arrays[n], self.structure)


def _by_path(value: object) -> dict[str, object]:
    """What nested lists, tuples and dicts hold, in order and by path, leaving out None."""
    found: dict[str, object] = {}
    map_with_paths(lambda leaf, path: found.setdefault(path, leaf), value)
    return {path: leaf for path, leaf in found.items() if leaf is not None}


def trace(
    function: Function,
    args: Sequence[object],
    kwargs: Mapping[str, object] | None = None,
    dynamic: bool = False,
    inplace: bool = False,
) -> Trace:
    """Call `function` with a placeholder for each array. With `dynamic`, each size is symbolic."""
    return attempted(function, lambda each: _Tracer(each, dynamic, inplace).run(args, kwargs or {}))


def attempted(function: Function, run: Callable[[Function], T]) -> T:
    """`run(function)`; and again if the function needs the arrays that it makes to be tensors."""
    try:
        return run(function)
    except (TypeError, ValueError) as error:
        # NumPy puts an error of its own around one from an element that it cannot convert.
        refusal = error.__cause__ if isinstance(error.__cause__, DTypeError) else error
        second = with_new_tensors(function) if isinstance(refusal, TypeError) else None
        if second is None and refusal is error:
            raise
        if second is None:
            raise refusal.with_traceback(error.__traceback__) from None
    return run(second)


class _Tracer:
    def __init__(self, function: Function, dynamic: bool, inplace: bool) -> None:
        self.function, self.dynamic, self.inplace = function, dynamic, inplace
        self.name = getattr(function, "__name__", "kernel").strip("<>")
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.writable: dict[int, tuple[int, Tensor]] = {}
        """By the identity of an array, its place in `inputs` and what the function is given."""
        self.written: list[tuple[int, Tensor]] = []

    def run(self, args: Sequence[object], kwargs: Mapping[str, object]) -> Trace:
        names = _parameter_names(self.function)
        positional = [map_with_paths(self._stand_in, value, next(names)) for value in args]
        named = {key: map_with_paths(self._stand_in, value, key) for key, value in kwargs.items()}

        @keeping_requirements
        def define() -> tuple[list[Tensor], dict[str, object]]:
            with tracing(self.inplace):
                result = self.function(*positional, **named)
            self._collect_writes()
            # In a dict, the structure is left exactly as it is.
            return self.outputs, {"structure": map_with_paths(self._place, result, self.name)}

        outputs, rest = define()
        if not outputs:
            raise DefinitionError(
                f"{self.name} must return at least one tensor"
                + " or assign into an argument" * self.inplace
                + f", but gave {rest['structure']!r}"
            )
        written = tuple(position for position, _ in self.written)
        return Trace(self.name, self.inputs, outputs, rest["structure"], written)

    def _stand_in(self, value: object, path: str) -> object:
        if (data := as_array(value)) is None:
            return value
        shape = [var(f"{path}_{n}") for n in range(data.ndim)] if self.dynamic else data.shape
        try:
            self.inputs.append(placeholder(shape, data.dtype, path))
        except DTypeError as error:
            raise DTypeError(f"{self.name}: {path} has the {error}") from None
        if not self.inplace:
            return self.inputs[-1]
        given = len(self.inputs) - 1, owned(self.inputs[-1], data.flags.c_contiguous)
        return self.writable.setdefault(id(value), given)[1]

    def _collect_writes(self) -> None:
        for position, tensor in self.writable.values():
            if tensor.buffer is not self.inputs[position].buffer:
                self.written.append((position, tensor))
                self.outputs.append(self._as_output(tensor, self.inputs[position].name))

    def _place(self, result: object, path: str) -> int | None:
        if result is None:
            return None
        for n, (_, tensor) in enumerate(self.written):
            if result is tensor:
                return n
        self.outputs.append(self._as_output(result, path))
        return len(self.outputs) - 1

    def _as_output(self, result: object, name: str) -> Tensor:
        """A tensor that a kernel can write: one that is computed, and is not an output already."""
        if isinstance(result, np.ndarray) and result.ndim:
            result = array(result)
        if not isinstance(result, Tensor):
            try:
                value = as_value(result)
            except DTypeError as error:
                raise DTypeError(f"{name} must return tensors or scalars: {error}") from None
            return compute((), lambda: value, name=name)
        tensor = snapshot(result)
        if tensor.op.definition and all(tensor.buffer is not x.buffer for x in self.outputs):
            return tensor
        return compute(tensor.shape, lambda *index: tensor[index], name=name)


def _parameter_names(function: Function) -> Iterator[str]:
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
