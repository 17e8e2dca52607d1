"""What the rest of the compiler may ask of any target."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from tedsl.errors import TargetError
from tedsl.ir import dtypes
from tedsl.target.costs import Costs
from tedsl.target.instructions import DotProduct, Factor, best_dot_product

ARITHMETIC_OPTIONS = {"fma": ("on", "off"), "subnormals": ("keep", "flush")}
"""The options that change results, each with its values. The first is the default."""
SPARE_REGISTERS = 2
"""What a tile of sums leaves free for the values that each of its rows needs for a moment."""
_MOST_ROWS = 12  # Each needs a register for its address too.
_COSTS = Costs()


def arithmetic_of(options: Mapping[str, str]) -> tuple[str, ...]:
    """Those of a target's options that change results, and are not at their defaults."""
    chosen = []
    for option, values in ARITHMETIC_OPTIONS.items():
        value = options.get(option, values[0])
        if value not in values:
            raise TargetError(f"-{option} is {' or '.join(values)}, but got {value!r}")
        if value != values[0]:
            chosen.append(f"-{option}={value}")
    return tuple(chosen)


@dataclass(frozen=True)
class Target(ABC):
    """A machine to build for. Cache sizes are in bytes; the first two are those of one core."""

    triple: str
    name: str
    features: tuple[str, ...]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20
    arithmetic: tuple[str, ...] = ()
    """The options that change results, such as "-fma=off". A saved kernel keeps them."""

    @property
    @abstractmethod
    def vector_bytes(self) -> int: ...

    @property
    @abstractmethod
    def vector_registers(self) -> int: ...

    @property
    @abstractmethod
    def has_fma(self) -> bool:
        """Whether its code may round a product and a sum once."""

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def has_gathers(self) -> bool:
        """Whether it has an instruction that beats loading lane by lane."""
        return False

    @property
    def table_permute(self) -> str | None:
        """LLVM's name for an instruction with which each of 16 lanes picks one of 16 floats."""
        return None

    def lanes(self, dtype: str) -> int:
        """How many values one register holds. Narrow floats are held as float32."""
        return self.vector_bytes // dtypes.itemsize(dtypes.computed_in(dtypes.canonical(dtype)))

    @property
    def costs(self) -> Costs:
        return _COSTS

    def dot_product(self, x: Factor, y: Factor, terms: float = math.inf) -> DotProduct | None:
        """Its quickest exact instruction for sums of `x * y`: each a dtype, or `(low, high)`.

        It does no more than `terms` products at once.
        """
        return best_dot_product(self.features, x, y, terms)

    def register_rows(self, vectors: int) -> int:
        """How many rows of so many vectors of sums fit in registers, beside their operands."""
        return min((self.vector_registers - vectors - SPARE_REGISTERS) // vectors, _MOST_ROWS)

    def register_tile(self, dtype: str) -> tuple[int, int]:
        """The rows and columns of the tile of sums that suits a large matrix product."""
        vectors = self.vector_registers // 8
        return self.register_rows(vectors), vectors * self.lanes(dtype)
