"""Making a kernel of either kind from its data."""

from collections.abc import Mapping
from typing import Any

from tedsl.runtime.kernel import InPlace, Kernel


def kernel_from_data(data: Mapping[str, Any], in_place: InPlace | None = None) -> Kernel:
    if "device" not in data:
        return Kernel.from_data(data, in_place)
    from tedsl.runtime.cuda.kernel import GpuKernel

    return GpuKernel.from_data(data)
