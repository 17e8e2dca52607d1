"""What `graph.build` gives and `tedsl.load` makes again. It needs none of the passes."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from tedsl.errors import DTypeError, ShapeError
from tedsl.graph.lazy import lookup
from tedsl.graph.runtime.region import KernelMaker, Region, fill
from tedsl.lang.nested import leaves, map_leaves
from tedsl.runtime.archive import Storable

SEED = "random_seed"


class Runner(Protocol):
    """What does an executable's work: a `Region`, or a virtual machine."""

    def __call__(self, *args: Any, **named: Any) -> Any: ...

    def as_data(self) -> dict[str, Any]: ...


class Executable(Storable):
    """A compiled graph. Several threads may call it at once.

    Give it an array for each parameter: by position, by name, or in one mapping from names. It
    returns new arrays, in tuples as the graph's result is, or fills those that are given as `out`.
    If the graph draws random numbers, each call has new ones, unless it gives `random_seed=`.
    """

    def __init__(
        self,
        run: Runner,
        names: Sequence[str],
        inputs: Sequence[Any] | None = None,
        result: Any = None,
        output_names: Sequence[str] = (),
        size_hint: str = "",
        draws: bool = False,
    ) -> None:
        """If `run` is a `Region`, `inputs` and `result` show its tuples, with "" for each array.

        If it `draws`, it takes a uint64 seed after the arguments that `names` lists.

        Only `graph.build` and `tedsl.load` call this.
        """
        self.run, self.names, self._inputs, self._result = run, tuple(names), inputs, result
        self.output_names = tuple(output_names) or default_output_names(result)
        """A name for the result or, if that is a tuple, for each of its fields."""
        self._size_hint, self._draws = size_hint, draws
        self._takes_tuples = any(inputs or ()) or () in (inputs or ())
        self._gives_tuples = any(isinstance(field, tuple) for field in result or ())

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        seed = named.pop(SEED, None) if self._draws and SEED not in self.names else None
        if named or len(args) != len(self.names) or (args and isinstance(args[0], Mapping)):
            args = self._by_position(args, named)
        try:
            return self._run((*args, _seed_from(seed)) if self._draws else args, out)
        except ShapeError as error:
            if self._size_hint and " must have shape " in str(error):
                error.args = (f"{error}; {self._size_hint}",)
            raise

    def _run(self, args: tuple[Any, ...], out: Any) -> Any:
        if self._inputs is None:
            result = self.run(*args)
            if out is not None:
                fill(_matched(out, _skeleton(result), "out"), leaves(result))
            return result if out is None else out
        if self._takes_tuples:
            args = tuple(leaves(list(map(_matched, args, self._inputs, (*self.names, SEED)))))
        if out is not None:
            self.run(*args, out=_matched(out, self._result, "out"))
            return out
        if not self._gives_tuples:
            return self.run(*args)
        arrays = iter(self.run(*args))
        return map_leaves(lambda _: next(arrays), self._result)

    def _by_position(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        if len(args) == 1 and isinstance(args[0], Mapping):
            if both := [name for name in named if name in args[0]]:
                raise DTypeError(f"the graph got {both[0]!r} twice: in the mapping and by name")
            named, args = {**args[0], **named}, args[1:]
        rest = self.names[len(args) :]
        if len(args) > len(self.names):
            problem = f"got {len(args)} arguments"
        elif stray := [name for name in named if name not in rest]:
            twice = stray[0] in self.names
            problem = f"got {stray[0]!r} {'twice' if twice else 'as well'}"
        elif missing := [name for name in rest if name not in named]:
            problem = f"got no {', '.join(map(repr, missing))}"
            problem += '; pass that one as {"out": array}' if "out" in missing else ""
        elif len(named) < len(rest):
            problem = "two of them have one name; pass them by position"
        else:
            return (*args, *(named[name] for name in rest))
        raise DTypeError(f"the graph takes the arguments ({', '.join(self.names)}), but {problem}")

    def as_data(self) -> dict[str, Any]:
        data = {"kind": "graph", "names": self.names, "draws": self._draws}
        data |= {"output_names": self.output_names, "size_hint": self._size_hint}
        if not isinstance(self.run, Region):
            return {**data, "machine": self.run.as_data()}
        return {**data, "region": self.run.as_data(), "tuples": [self._inputs, self._result]}

    @classmethod
    def from_data(
        cls, data: Mapping[str, Any], make_kernel: KernelMaker, target: str = "llvm"
    ) -> "Executable":
        if "machine" in data:
            return lookup("machine_from_data")(data, make_kernel, target)
        region = Region.from_data(data["region"], make_kernel)
        inputs, result = map(_skeleton, data["tuples"])
        return cls(
            region,
            data["names"],
            inputs,
            result,
            data.get("output_names", ()),
            data.get("size_hint", ""),
            data.get("draws", False),
        )

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(self.names)})>"


def _seed_from(given: object) -> np.ndarray:
    if given is None:
        return np.frombuffer(os.urandom(8), "uint64").reshape(())
    if not isinstance(given, int | np.integer) or not 0 <= given < 2**64:
        raise DTypeError(f"{SEED} must be an integer from 0 to 2**64 - 1, but got {given!r}")
    return np.array(given, "uint64")


def default_output_names(result: object) -> tuple[str, ...]:
    """For a graph that gives no names, whose result is nested as `result` is."""
    if not isinstance(result, tuple):
        return ("output",)
    return tuple(f"output.{n}" for n in range(len(result)))


def _skeleton(value: Any) -> Any:
    """Nested tuples or lists as tuples, with "" for each array."""
    return tuple(map(_skeleton, value)) if isinstance(value, tuple | list) else ""


def _matched(value: Any, structure: Any, name: str) -> list[Any]:
    """The arrays in a value that must have the tuples of `structure`."""
    if not isinstance(structure, tuple):
        if isinstance(value, tuple | list):
            raise DTypeError(f"{name} must be one array, but got a {type(value).__name__}")
        return [value]
    if not isinstance(value, tuple | list) or len(value) != len(structure):
        given = f"{len(value)}" if isinstance(value, tuple | list) else f"a {type(value).__name__}"
        raise DTypeError(f"{name} must be a tuple of {len(structure)} values, but got {given}")
    fields = enumerate(zip(value, structure, strict=True))
    return [array for n, (field, part) in fields for array in _matched(field, part, f"{name}[{n}]")]
