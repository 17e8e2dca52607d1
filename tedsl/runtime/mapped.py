"""Large read-only arrays that take memory only while they are being read.

They lie in a temporary file without a name. Unlike the file that they came from, nobody can change
or shorten that one, which would change an answer or end the process.
"""

import mmap
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

LEAST_BYTES = 1 << 16
"""A smaller array is not worth mapping."""
CHUNK_BYTES = 1 << 20
"""How much is moved at a time."""
Bytes: TypeAlias = bytes | memoryview | np.ndarray
"""A vector of bytes. NumPy declares its arrays to be buffers only from Python 3.12."""
Source = Callable[[], Iterable[Bytes]]
"""Gives the content of one array, as vectors of bytes."""


class _Mapping(mmap.mmap):
    """One of ours, whose pages can be dropped without loss."""


def mapped(sources: Sequence[Source]) -> list[np.ndarray]:
    """The bytes of each source. They stay in memory if no temporary file can be written."""
    if not sources:
        return []
    try:
        with tempfile.TemporaryFile() as file:
            spans = []
            for source in sources:
                start = file.tell()
                # Linux maps a file in the pieces in which it was written. With large ones, reading
                # a few rows of a table would bring in all of it.
                file.writelines(streamed(source(), LEAST_BYTES))  # type: ignore[arg-type]
                spans.append(slice(start, file.tell()))
                file.write(bytes(mmap.PAGESIZE - file.tell() % mmap.PAGESIZE))
            file.flush()
            whole = np.frombuffer(_Mapping(file.fileno(), 0, access=mmap.ACCESS_READ), "uint8")
        return [whole[span] for span in spans]
    except OSError:
        return [np.frombuffer(b"".join(source()), "uint8") for source in sources]  # type: ignore[arg-type]


def release(array: Bytes) -> None:
    """Give back the memory of an array, if it is mapped, until it is read again."""
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    if isinstance(owner, _Mapping) and isinstance(array, np.ndarray):
        start = array.ctypes.data - np.frombuffer(owner, "uint8").ctypes.data
        # Reading a page maps those before it too.
        first = max(start - LEAST_BYTES, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        owner.madvise(mmap.MADV_DONTNEED, first, start + array.nbytes - first)


def streamed(pieces: Iterable[Bytes], size: int = CHUNK_BYTES) -> Iterator[Bytes]:
    """Vectors of bytes, in chunks. Of those that are mapped, one chunk at a time takes memory."""
    for piece in pieces:
        for start in range(0, len(piece), size):
            yield (chunk := piece[start : start + size])
            release(chunk)
