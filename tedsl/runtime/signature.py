"""What a caller must know about a kernel's machine code. It is stored as plain JSON data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np

from tedsl import errors
from tedsl.arrays import numpy_dtype

SIZE_LIMIT = 2**48


@dataclass(frozen=True)
class Param:
    """One argument of a kernel."""

    name: str
    dtype: str
    kind: str
    """"size", "scalar", "input", "output", or "late output" if its shape depends on data."""
    slot: int = 0
    """Where a size or scalar is put."""
    shape: Sequence[int] = ()
    """An array's extents. One that is not constant is written as `~slot`."""

    def __post_init__(self) -> None:
        numpy_dtype(self.dtype)  # From here on, NumPy is given the name.

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def is_array(self) -> bool:
        return self.kind not in ("size", "scalar")

    @property
    def is_output(self) -> bool:
        return self.kind in ("output", "late output")

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and highest value of a size, or of a scalar that is no float."""
        if self.kind == "size" or self.dtype == "bool":
            return 0, SIZE_LIMIT - 1 if self.kind == "size" else 1
        return np.iinfo(self.dtype).min, np.iinfo(self.dtype).max


@dataclass(frozen=True)
class Signature:
    """See `tedsl.codegen.cpu.program` for the two functions that it describes."""

    name: str
    triple: str
    cpu: str
    """The CPU that the code is tuned for."""
    features: Sequence[str]
    """What a CPU needs to run the code."""
    params: Sequence[Param]
    slots: Sequence[str]
    """What each slot holds, as the user would write it."""
    bindings: Sequence[Sequence[int]]
    """The slot of each size that is read from a shape, with the parameter and its axis."""
    failures: Sequence[tuple[str, Sequence[str | None]]]
    """The class and message of each failure; None stands for the next value in the report."""
    imports: Sequence[str]
    brief_up_to: int
    """A call keeps the GIL if no array has more elements than this, and no integer is larger."""
    arithmetic: Sequence[str] = ()
    """The target's options that change results, such as "-fma=off"."""

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        return cls(**{**data, "params": [Param(**param) for param in data["params"]]})

    @property
    def inputs(self) -> list[Param]:
        """The arguments that cannot be left out, sizes and scalars among them."""
        return [param for param in self.params if not param.is_output]

    @property
    def outputs(self) -> list[Param]:
        return [param for param in self.params if param.is_output]

    @property
    def bound_by_outputs(self) -> list[Sequence[int]]:
        """The bindings that a call with the inputs alone would lack."""
        return [binding for binding in self.bindings if self.params[binding[1]].is_output]

    @property
    def flushes_subnormals(self) -> bool:
        return "-subnormals=flush" in self.arithmetic

    @property
    def report_words(self) -> int:
        return 1 + max((message.count(None) for _, message in self.failures), default=0)

    def raise_failure(self, report: bytes) -> NoReturn:
        raise self.failure(report)

    def failure(self, report: bytes) -> Exception:
        """The error that the machine code reported."""
        code, *values = memoryview(report).cast("q")
        error, message = self.failures[code - 1]
        text = "".join(str(values.pop(0)) if part is None else part for part in message)
        return (MemoryError if error == "MemoryError" else getattr(errors, error))(text)
