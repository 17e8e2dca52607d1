"""What the rest of the compiler may ask of any target."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from tedsl.ir import dtypes


@dataclass(frozen=True)
class Target(ABC):
    """A machine to build for. Cache sizes are in bytes; the first two are those of one core."""

    triple: str
    name: str
    features: tuple[str, ...]
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20

    @property
    @abstractmethod
    def vector_bytes(self) -> int: ...

    @property
    @abstractmethod
    def vector_registers(self) -> int: ...

    @property
    @abstractmethod
    def has_fma(self) -> bool: ...

    def lanes(self, dtype: str) -> int:
        """How many values one register holds. Arithmetic on float16 is done in float32."""
        dtype = dtypes.canonical(dtype)
        return self.vector_bytes // dtypes.itemsize("float32" if dtype == "float16" else dtype)
