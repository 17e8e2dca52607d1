"""The one container of saved kernels, saved graphs, pickles and cache entries.

    magic, version, the length of the index     8 + 4 + 8 bytes, little-endian
    index                                       JSON
    blobs                                       each starts at a multiple of 64 bytes
    a hash of all the above                     XXH3-128; in version 1, SHA-256

Its content is JSON data that may also hold bytes and arrays. Those are the blobs, and the index has
`{"at": offset, "bytes": length}` or `{"at": offset, "dtype": ..., "shape": ...}` in their place,
with offsets counted from the first blob.
"""

import hashlib
import io
import json
import os
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

import tedsl
from tedsl.arrays import numpy_dtype
from tedsl.errors import DTypeError, FileError
from tedsl.runtime.mapped import CHUNK_BYTES, Bytes, streamed

VERSION = 2
_HASHES: dict[int, Callable[[], Any]] = {1: hashlib.sha256, 2: xxhash.xxh3_128}
_MAGIC = b"\x89tedsl\r\n"
_HEAD = struct.Struct("<8sIQ")
_ALIGNMENT = 64

Source = str | os.PathLike[str] | bytes


class Storable:
    """Something that `tedsl.load` can make again from `as_data()`."""

    __slots__ = ()

    def as_data(self) -> dict[str, Any]:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a file for `tedsl.load`. If that fails, what was at `path` is left as it was."""
        write_atomically(path, packed(self.as_data()))

    def __reduce__(self) -> tuple[object, ...]:
        return tedsl.load, (b"".join(packed(self.as_data())),)  # type: ignore[arg-type]


def packed(content: object) -> list[Bytes]:
    """The pieces of an archive, in order. Arrays among them are not copied."""
    blobs: list[Bytes] = []
    size = 0

    def place(item: bytes | np.ndarray) -> dict[str, object]:
        nonlocal size
        entry: dict[str, object] = {"at": size}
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
    return [*pieces, checksum(pieces, VERSION)]


def checksum(pieces: Iterable[Bytes], version: int = 1) -> bytes:
    """The hash of some vectors of bytes, end to end, that a version of the format uses."""
    digest = _HASHES[version]()
    for chunk in streamed(pieces):
        digest.update(chunk)
    return bytes(digest.digest())


def read(source: Source) -> Any:
    """The content of an archive, given its path or its bytes. Arrays share one block of memory."""
    if isinstance(source, bytes):
        body = _checked(io.BytesIO(source), len(source), "the data")
    else:
        name = repr(str(as_path(source)))
        with _explained("read", source), open(source, "rb") as file:
            body = _checked(file, os.fstat(file.fileno()).st_size, name)
    length = _HEAD.unpack_from(body)[2]
    index, blobs = body[_HEAD.size : _HEAD.size + length], body[_HEAD.size + length :]

    def fetch(entry: dict[str, Any]) -> object:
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


def _checked(file: io.BufferedIOBase, size: int, name: str) -> memoryview:
    """All but the hash. Each chunk is hashed as it is read, while it is in the CPU's cache."""
    head = file.read(_HEAD.size)
    if not head.startswith(_MAGIC):
        raise FileError(f"{name} is not a saved kernel or graph, or its start is damaged")
    version = _HEAD.unpack(head)[1] if len(head) == _HEAD.size else VERSION
    if version not in _HASHES:
        raise FileError(
            f"{name} is damaged, or has format {version}, and this release of tedsl reads formats "
            f"up to {VERSION}; upgrade tedsl"
        )
    digest = _HASHES[version]()
    body = _aligned_bytes(max(size - digest.digest_size, 0))
    file.seek(0)
    for start in range(0, len(body), CHUNK_BYTES):
        chunk = body[start : start + CHUNK_BYTES]
        digest.update(chunk[: file.readinto(chunk)])
    if len(body) < _HEAD.size or file.read() != digest.digest():
        raise FileError(f"{name} is damaged or cut short: its checksum does not match")
    return body


def _aligned_bytes(count: int) -> memoryview:
    memory = np.empty(count + _ALIGNMENT, "uint8")
    start = -memory.ctypes.data % _ALIGNMENT
    return memory[start : start + count].data


def as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise DTypeError(f"expected the path of a file, but got {type(path).__name__}")
    return Path(path)


@contextmanager
def _explained(verb: str, path: object) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise FileError(f"cannot {verb} {str(path)!r}: {reason}") from error


def write_atomically(
    path: str | os.PathLike[str], pieces: Iterable[Bytes], durable: bool = True
) -> None:
    """Readers see the old file or the new one, whole. With `durable`, after a power cut too."""
    given = as_path(path)
    with _explained("write", path):
        target = Path(os.path.realpath(given))
        if target.exists() and not target.is_file():
            raise ValueError("it is not a regular file")
        draft = target.with_name(f"{os.urandom(16).hex()}.tedsl-part")
        try:
            with open(draft, "xb") as file:
                file.writelines(streamed(pieces))  # type: ignore[arg-type]
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            draft.replace(target)
        except BaseException:
            with suppress(OSError):
                draft.unlink()
            raise
