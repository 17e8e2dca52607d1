"""A compiled kernel for a GPU."""

import os
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from tedsl.constants import constants_in
from tedsl.errors import ArgumentError, TargetError
from tedsl.runtime.cuda.arrays import Resident
from tedsl.runtime.cuda.calls import GpuCalls
from tedsl.runtime.kernel import InPlace, Kernel
from tedsl.runtime.variants import Codes


class GpuKernel(Kernel):
    """Its machine code is for the host, and makes the launches. `device` is plain data:

    architecture    such as "sm_75"
    ptx, source     the module, and the LLVM IR that it was made from, in UTF-8
    entries         each launch's function, with the most shared memory that it may ask for
    constants       the large ones in order, each behind its header (`tedsl.constants`)
    checks          whether a thread may report a failure
    """

    def __init__(self, device: Mapping[str, Any], *host: Any) -> None:
        self.device = device
        super().__init__(*host)

    def _function(self, codes: Codes) -> Callable[..., Any]:
        return GpuCalls(codes, self.device)

    @property
    def target(self) -> str:
        return " ".join([f"cuda -arch={self.device['architecture']}", *self.signature.arithmetic])

    @property
    def constants(self) -> dict[str, memoryview]:
        return constants_in(self.device["constants"])

    def resident(self, array: np.ndarray) -> object:
        return Resident(array)

    def get_source(self, format: str = "ptx") -> str:
        """The PTX of all its launches ("ptx" or "asm"), or the optimised LLVM IR ("ll")."""
        if format not in ("ptx", "asm", "ll"):
            raise ArgumentError(f'the formats of source are "ptx" and "ll", but got {format!r}')
        return bytes(self.device["source" if format == "ll" else "ptx"]).decode()

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        raise TargetError(
            f'{self.name} is for a GPU, and has no C function to export; get_source("ptx") gives '
            "its code, and save keeps all of it"
        )

    def as_data(self) -> dict[str, Any]:
        return {**super().as_data(), "device": self.device}

    @classmethod
    def from_data(cls, data: Mapping[str, Any], in_place: InPlace | None = None) -> Self:
        host = data["code"], data["signature"], data["source"].decode(), data["format"]
        return cls(data["device"], *host, data["program"])
