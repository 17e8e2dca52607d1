"""The one container of saved kernels, saved graphs, pickles and cache entries.

    magic, version, the length of the index     8 + 4 + 8 bytes, little-endian
    index                                       JSON
    blobs                                       each starts at a multiple of 64 bytes
    SHA-256 of all the above

Its content is JSON data that may also hold bytes and arrays. Those are the blobs, and the index has
`{"at": offset, "bytes": length}` or `{"at": offset, "dtype": ..., "shape": ...}` in their place,
with offsets counted from the first blob.
"""

import hashlib
import json
import os
import struct
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

import tedsl
from tedsl.arrays import numpy_dtype
from tedsl.errors import DTypeError, FileError
from tedsl.runtime.mapped import streamed

VERSION = 1
_MAGIC = b"\x89tedsl\r\n"
_HEAD = struct.Struct("<8sIQ")
_ALIGNMENT, _DIGEST_BYTES = 64, 32


class Storable:
    """Something that `tedsl.load` can make again from `as_data()`."""

    __slots__ = ()

    def as_data(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `tedsl.load`. If that fails, what was at `path` is left as it was."""
        write_atomically(path, packed(self.as_data()))

    def __reduce__(self) -> tuple[Any, ...]:
        return tedsl.load, (b"".join(packed(self.as_data())),)


def packed(content: Any) -> list[Any]:
    """The pieces of an archive, in order. Arrays among them are not copied."""
    blobs: list[Any] = []
    size = 0

    def place(item: bytes | np.ndarray) -> dict[str, Any]:
        nonlocal size
        entry: dict[str, Any] = {"at": size}
        if isinstance(item, bytes):
            entry["bytes"] = len(item)
        else:
            entry |= {"dtype": item.dtype.name, "shape": item.shape}
            item = item.reshape(-1).view("uint8")
        blobs.extend([item, bytes(-len(item) % _ALIGNMENT)])
        size += len(item) + len(blobs[-1])
        return entry

    index = json.dumps(content, default=place, separators=(",", ":")).encode()
    index += b" " * (-(_HEAD.size + len(index)) % _ALIGNMENT)
    pieces = [_HEAD.pack(_MAGIC, VERSION, len(index)), index, *blobs]
    return [*pieces, checksum(pieces)]


def checksum(pieces: Iterable[Any]) -> bytes:
    """The SHA-256 of some vectors of bytes, end to end."""
    digest = hashlib.sha256()
    for chunk in streamed(pieces):
        digest.update(chunk)
    return digest.digest()


def read(source: Any) -> Any:
    """The content of an archive, given its path or its bytes. Arrays share one block of memory."""
    if isinstance(source, bytes):
        name = "the data"
        _check_magic(source, name)
        memory = _aligned_bytes(len(source))
        memory[:] = source
    else:
        name = repr(str(as_path(source)))
        with _explained("read", source), open(source, "rb") as file:
            _check_magic(file.peek(len(_MAGIC)), name)
            memory = _aligned_bytes(os.fstat(file.fileno()).st_size)
            memory = memory[: file.readinto(memory)]
    body, digest = memory[:-_DIGEST_BYTES], memory[-_DIGEST_BYTES:]
    if len(body) < _HEAD.size or checksum([body]) != digest:
        raise FileError(f"{name} is damaged or cut short: its checksum does not match")
    _, version, length = _HEAD.unpack_from(body)
    if version != VERSION:
        raise FileError(
            f"{name} has format {version}, and this release of tedsl reads format {VERSION}; "
            "upgrade tedsl"
        )
    index, blobs = body[_HEAD.size : _HEAD.size + length], body[_HEAD.size + length :]

    def fetch(entry: dict[str, Any]) -> Any:
        match entry:
            case {"at": start, "bytes": count}:
                return bytes(blobs[start : start + count])
            case {"at": start, "dtype": dtype, "shape": shape}:
                return np.ndarray(shape, numpy_dtype(dtype), blobs, start)
        return entry

    return json.loads(bytes(index), object_hook=fetch)


def is_archive(path: Path) -> bool:
    """Whether a file starts as an archive does."""
    with suppress(OSError, ValueError), open(path, "rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC
    return False


def _check_magic(start: bytes, name: str) -> None:
    if not start.startswith(_MAGIC):
        raise FileError(f"{name} is not a saved kernel or graph, or its start is damaged")


def _aligned_bytes(count: int) -> memoryview:
    memory = np.empty(count + _ALIGNMENT, "uint8")
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + count].data


def as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a file, but got {type(path).__name__}")
    return Path(path)


@contextmanager
def _explained(verb: str, path: Any) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot {verb} {str(path)!r}: {reason}") from error


def write_atomically(path: Any, pieces: Iterable[Any], durable: bool = True) -> None:
    """Readers see the old file or the new one, whole. With `durable`, after a power cut too."""
    given = as_path(path)
    with _explained("write", path):
        target = Path(os.path.realpath(given))
        if target.exists() and not target.is_file():
            raise ValueError("it is not a regular file")
        draft = target.with_name(f"{os.urandom(16).hex()}.tedsl-part")
        try:
            with open(draft, "xb") as file:
                file.writelines(streamed(pieces))
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(target)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
