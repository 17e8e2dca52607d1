"""Memory on a device: allocating and copying it, in a stream's order."""

import ctypes
import math
import weakref
from collections.abc import Sequence

import numpy as np

from tedsl.runtime.cuda.dlpack import View, addresses_of, dense_strides
from tedsl.runtime.cuda.driver import Device

_ALIGNMENT = 16
_COPYING_THREADS = 256


class Stream:
    """A queue of work on a device, which must be current."""

    def __init__(self, device: Device, handle: int) -> None:
        self.device, self.driver, self.handle = device, device.driver, handle

    def wait(self) -> None:
        self.driver.call("cuStreamSynchronize", self.handle)

    def empty(self, shape: Sequence[int], dtype: np.dtype, name: str) -> View:
        size = math.prod(shape) * dtype.itemsize
        try:
            pool, wanted = self.device.pool, min(max(size, 1), 2**62)
            address = self.driver.make("cuMemAllocFromPoolAsync", wanted, pool, self.handle)
        except MemoryError:
            raise MemoryError(
                f"not enough memory on the GPU for {name}, a {dtype} array of shape "
                f"{tuple(shape)} and {size:,} bytes"
            ) from None
        return self.adopt(address, shape, dtype)

    def adopt(self, address: int, shape: Sequence[int], dtype: np.dtype) -> View:
        """A view of memory from the pool, which goes back when the view is dropped."""
        owner = _Allocation()
        weakref.finalize(
            owner, self.device.call, "cuMemFreeAsync", address, self.handle
        ).atexit = False
        return View(address, tuple(shape), dense_strides(shape, dtype.itemsize), dtype, owner)

    def upload(self, array: np.ndarray, name: str) -> View:
        array = np.asarray(array, array.dtype.newbyteorder("="), order="C")
        view = self.empty(array.shape, array.dtype, name)
        if array.size:
            # The driver has taken the bytes by the time that this returns, unless they are pinned.
            self.driver.call(
                "cuMemcpyHtoDAsync_v2", view.address, array.ctypes.data, array.nbytes, self.handle
            )
        return view

    def download(self, view: View) -> np.ndarray:
        view, array = self.plain(view, "a copy"), np.empty(view.shape, view.dtype)
        if array.size:
            self.driver.call(
                "cuMemcpyDtoHAsync_v2", array.ctypes.data, view.address, array.nbytes, self.handle
            )
        self.wait()
        return array

    def plain(self, view: View, name: str) -> View:
        """The view if a kernel can use it where it lies, and else a copy."""
        if is_plain(view):
            return view
        self.copy(view, copy := self.empty(view.shape, view.dtype, name))
        return copy

    def copy(self, source: View, target: View) -> None:
        """Between arrays of one shape and dtype, with any strides."""
        axes = [
            x for x in zip(source.shape, source.strides, target.strides, strict=True) if x[0] != 1
        ]
        size = math.gcd(source.dtype.itemsize, source.address, target.address)
        axes.append((source.dtype.itemsize // size, size, size))
        if not (count := math.prod(extent for extent, *_ in axes)):
            return
        if (key := (len(axes), size)) not in self.device.copiers:
            module = self.driver.make("cuModuleLoadData", _copying_kernel(*key).encode())
            self.device.copiers[key] = self.driver.make("cuModuleGetFunction", module, b"copy")
        values = [source.address, target.address, count, *(x for axis in axes[::-1] for x in axis)]
        cells = (ctypes.c_int64 * len(values))(*values)
        places = [ctypes.addressof(cells) + 8 * n for n in range(len(values))]
        shape = -(-count // _COPYING_THREADS), 1, 1, _COPYING_THREADS, 1, 1, 0
        arguments = (ctypes.c_void_p * len(places))(*places)
        self.driver.call(
            "cuLaunchKernel", self.device.copiers[key], *shape, self.handle, arguments, None
        )


class _Allocation:
    pass


def is_plain(view: View) -> bool:
    return not view.address % _ALIGNMENT and addresses_of(view).flags.c_contiguous


def _copying_kernel(rank: int, size: int) -> str:
    """PTX in which each thread moves `size` bytes. It takes the two addresses, the number of
    threads, and from the innermost axis outwards, its extent and both strides."""
    params = ", ".join(f".param .u64 p{n}" for n in range(3 + 3 * rank))
    loads = "".join(f"ld.param.u64 %a{n}, [p{n}];\n" for n in range(3 + 3 * rank))
    steps = "".join(
        f"rem.u64 %index, %rest, %a{n};\ndiv.u64 %rest, %rest, %a{n};\n"
        f"mad.lo.s64 %a0, %index, %a{n + 1}, %a0;\nmad.lo.s64 %a1, %index, %a{n + 2}, %a1;\n"
        for n in range(3, 3 + 3 * rank, 3)
    )
    return f""".version 6.3
.target sm_75
.address_size 64
.visible .entry copy({params})
{{
.reg .b64 %a<{3 + 3 * rank}>, %index, %rest, %value;
.reg .b32 %block, %thread;
.reg .pred %idle;
{loads}mov.u32 %block, %ctaid.x;
mov.u32 %thread, %tid.x;
cvt.u64.u32 %rest, %thread;
mad.wide.u32 %rest, %block, {_COPYING_THREADS}, %rest;
setp.ge.u64 %idle, %rest, %a2;
@%idle ret;
{steps}ld.u{8 * size} %value, [%a0];
st.u{8 * size} [%a1], %value;
ret;
}}
"""
