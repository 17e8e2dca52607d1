"""The record through which a kernel's host code reaches the CUDA driver."""

import ctypes

OUT_OF_MEMORY = 2
"""The driver's status when an allocation fails."""
DRIVER_FUNCTIONS = (
    "cuLaunchKernel",
    "cuMemAllocFromPoolAsync",
    "cuMemFreeAsync",
    "cuMemcpyDtoHAsync_v2",
    "cuStreamSynchronize",
)


class CudaCall(ctypes.Structure):
    """Saved kernels depend on this layout.

    pool, stream    where the call allocates, and where its work is queued
    functions       the handle of each launch's function
    constants       the address of each large constant, on the device
    report          where a thread reports a failure, on the device
    status          set by the host code if the driver fails
    """

    _fields_ = (
        *((name, ctypes.c_void_p) for name in DRIVER_FUNCTIONS),
        *(
            (name, ctypes.c_void_p)
            for name in ("pool", "stream", "functions", "constants", "report")
        ),
        ("status", ctypes.c_int32),
    )
