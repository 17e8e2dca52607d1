"""AutoTVM's configurations: the knobs that a template defines, and the value of each."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tedsl.compat.missing import lacking
from tedsl.compat.values import IterVar
from tedsl.errors import ArgumentError, ScheduleError

_POLICIES = ("factors", "power2", "verbose", "candidate")


class InstantiationError(ScheduleError):
    """A template has rejected its configuration."""


@dataclass(frozen=True, repr=False)
class OtherOptionEntity:
    val: Any

    def __repr__(self) -> str:
        return repr(self.val)


@dataclass(frozen=True, repr=False)
class SplitEntity:
    """The extent of each loop, outermost first. The first is -1, for what is left."""

    size: list[int]

    def apply(self, sch: Any, op: Any, axis: IterVar) -> list[IterVar]:
        loops = []
        for n in range(1, len(self.size)):
            outer, axis = sch[op].split(axis, math.prod(self.size[n:]))
            loops.append(outer)
        return [*loops, axis]

    def __repr__(self) -> str:
        return repr(self.size)


@dataclass(frozen=True, repr=False)
class ReorderEntity:
    perm: list[int]

    def apply(self, sch: Any, op: Any, axes: Sequence[IterVar]) -> list[IterVar]:
        sch[op].reorder(*(order := [axes[n] for n in self.perm]))
        return order

    def __repr__(self) -> str:
        return repr(self.perm)


def _length(axis: IterVar | int) -> int:
    length = axis.dom.extent if isinstance(axis, IterVar) else axis
    if not isinstance(length, int):
        raise ArgumentError(f"a template can split only a constant extent, but got {length}")
    return int(length)


def _splits(length: int, factors: Sequence[int], count: int, tail: bool) -> Iterator[list[int]]:
    """All lists of `count` factors whose product divides `length`, or with `tail` is less."""
    if not count:
        yield []
        return
    for factor in factors:
        for others in _splits(length, factors, count - 1, tail):
            size = factor * math.prod(others)
            if length % size == 0 or (tail and size < length):
                yield [*others, factor]


class Config:
    """What `get_config` gives. Each knob takes the option whose text is `wanted`, or its first."""

    __getattr__ = lacking("ConfigSpace", "define_knob, define_split and define_reorder")

    def __init__(self, wanted: Mapping[str, str] | None = None) -> None:
        self.is_fallback, self.flop = wanted is None, 0.0
        self.wanted = dict(wanted or {})
        self.space_map: dict[str, list[Any]] = {}
        self._entities: dict[str, Any] = {}

    def _define(self, name: str, options: list[Any]) -> None:
        if not options:
            raise ArgumentError(f"the knob {name!r} has no options")
        self.space_map[name] = options
        self[name] = next((x for x in options if repr(x) == self.wanted.get(name)), options[0])

    def define_knob(self, name: str, candidate: Iterable[Any]) -> None:
        self._define(name, list(map(OtherOptionEntity, candidate)))

    def define_split(
        self,
        name: str,
        axis: IterVar | int,
        policy: str = "factors",
        *,
        num_outputs: int = 2,
        candidate: Iterable[Sequence[int]] = (),
        max_factor: float = math.inf,
        no_tail: bool | None = None,
        filter: Callable[[SplitEntity], bool] = lambda entity: True,
    ) -> list[object]:
        """One stand-in for each new loop, as `define_reorder` takes."""
        if policy not in _POLICIES:
            raise ArgumentError(f"policy must be one of {_POLICIES}, but got {policy!r}")
        if policy == "candidate":
            sizes = list(map(list, candidate))
        else:
            length = _length(axis)
            small = [n for n in range(1, math.isqrt(length) + 1) if length % n == 0]
            divisors = {*small, *(length // n for n in small)} if policy != "power2" else set()
            powers = {2**n for n in range(length.bit_length()) if policy != "factors"}
            factors = sorted(n for n in divisors | powers if n <= max_factor)
            tail = policy != "factors" if no_tail is None else not no_tail
            sizes = [[-1, *inner] for inner in _splits(length, factors, num_outputs - 1, tail)]
        self._define(name, [entity for entity in map(SplitEntity, sizes) if filter(entity)])
        return [object() for _ in sizes[0]]

    def define_reorder(
        self,
        name: str,
        axes: Sequence[Any],
        policy: str,
        *,
        candidate: Iterable[Sequence[Any]] = (),
    ) -> None:
        places = list(range(len(axes)))
        orders: dict[str, Iterable[Iterable[int]]] = {
            "identity": [places],
            "all": itertools.permutations(places),
            "candidate": ([[*map(id, axes)].index(id(x)) for x in order] for order in candidate),
        }
        if policy not in orders:
            raise ArgumentError(f"policy must be one of {list(orders)}, but got {policy!r}")
        self._define(name, [ReorderEntity(list(order)) for order in orders[policy]])

    def axis(self, var: IterVar | int) -> IterVar | int:
        return var

    reduce_axis = axis

    def add_flop(self, flop: float) -> None:
        self.flop += float(int(flop))

    def raise_error(self, msg: str) -> None:
        raise InstantiationError(msg)

    def __getitem__(self, name: str) -> Any:
        if name not in self._entities:
            raise ArgumentError(f"the knob {name!r} has not been defined")
        return self._entities[name]

    def __setitem__(self, name: str, entity: Any) -> None:
        self._entities[name] = entity

    @property
    def choices(self) -> dict[str, str]:
        return {name: repr(entity) for name, entity in self._entities.items()}

    def __repr__(self) -> str:
        return ", ".join(f"{name}={text}" for name, text in self.choices.items())


class ConfigSpace:
    """Every combination of the options of a template's knobs. The first knob varies fastest."""

    def __init__(self, space_map: Mapping[str, Sequence[Any]]) -> None:
        self.space_map = space_map
        self.dims = [len(options) for options in space_map.values()]
        self.range_length = math.prod(self.dims)

    def __len__(self) -> int:
        return self.range_length

    def get(self, index: int) -> Config:
        if not 0 <= index < self.range_length:
            raise ArgumentError(f"there are {self.range_length} configurations, not {index + 1}")
        config = Config({})
        for name, options in self.space_map.items():
            index, n = divmod(index, len(options))
            config[name], config.wanted[name] = options[n], repr(options[n])
        return config

    def __repr__(self) -> str:
        knobs = (f"\n  {name}: {len(options)} options" for name, options in self.space_map.items())
        return f"ConfigSpace (len={self.range_length}){''.join(knobs)}"
