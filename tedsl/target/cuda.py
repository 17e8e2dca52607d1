"""NVIDIA's GPUs, and the limits that a kernel must keep to."""

from collections.abc import Sequence
from dataclasses import dataclass

from tedsl.errors import TargetError
from tedsl.ir import LoopKind
from tedsl.target.base import Target, arithmetic_of

WARP = 32
MOST_THREADS = 1024
"""In one block."""
MOST_ALONG = {
    LoopKind.BLOCK_Z: 65535,
    LoopKind.BLOCK_Y: 65535,
    LoopKind.BLOCK_X: 2**31 - 1,
    LoopKind.THREAD_Z: 64,
    LoopKind.THREAD_Y: 1024,
    LoopKind.THREAD_X: 1024,
}
"""Every axis of blocks or threads, outermost first, with its greatest extent."""
LOCAL_BYTES = 256 << 10
"""What one thread may keep to itself."""
SECTOR_BYTES = 32
"""Global memory moves in pieces of this size."""
# The KiB of shared memory that one block may ask for.
_SHARED_KIB = {"sm_75": 64, "sm_80": 163, "sm_86": 99, "sm_87": 163, "sm_89": 99, "sm_90": 227}
_SHARED_KIB |= {"sm_100": 227, "sm_120": 99}


@dataclass(frozen=True)
class Gpu(Target):
    """A GPU of the architecture `name`. Its code also runs on later ones."""

    @property
    def vector_bytes(self) -> int:
        """The most that one thread moves in one access."""
        return 16

    @property
    def vector_registers(self) -> int:
        return 32

    @property
    def has_fma(self) -> bool:
        return "-fma=off" not in self.arithmetic

    @property
    def shared_bytes(self) -> int:
        return _SHARED_KIB[self.name] << 10


def parse_gpu(words: Sequence[str]) -> Gpu:
    """The GPU that "cuda" means with these options: by default the oldest, to run on all."""
    options = {}
    for word in words:
        option, _, value = word.lstrip("-").partition("=")
        if option not in ("arch", "fma") or not value:
            raise TargetError(f"unknown option {word!r} for cuda; the options are -arch=, -fma=")
        options[option] = value
    name = options.get("arch", next(iter(_SHARED_KIB)))
    if name not in _SHARED_KIB:
        raise TargetError(f"unknown GPU architecture {name!r}; try one of {', '.join(_SHARED_KIB)}")
    return Gpu("nvptx64-nvidia-cuda", name, (), arithmetic=arithmetic_of(options))
