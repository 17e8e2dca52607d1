"""Large constants in an object file. LLVM only leaves room for each, behind a header.

    magic, SHA-256 of the contents, their length     24 + 32 + 8 bytes, little-endian
    contents

So whatever keeps a kernel's machine code keeps its constants too.
"""

import struct
from collections.abc import Iterator, Mapping

_HEADER = struct.Struct("<24s32sQ")
_MAGIC = b"\x89tedsl constant\r\n\x1a\xc3\x5e\x90\x07\xe1\x4b"
HEADER_BYTES = _HEADER.size


def header(digest: str, length: int) -> bytes:
    return _HEADER.pack(_MAGIC, bytes.fromhex(digest), length)


def _places(code: bytes) -> Iterator[tuple[str, slice]]:
    end = 0
    while (start := code.find(_MAGIC, end)) >= 0:
        _, digest, length = _HEADER.unpack_from(code, start)
        end = start + HEADER_BYTES + length
        yield digest.hex(), slice(start + HEADER_BYTES, end)


def has_constants(code: bytes) -> bool:
    return _MAGIC in code


def constants_in(*objects: bytes) -> dict[str, memoryview]:
    """The contents of each constant of some object files, by digest."""
    return {digest: memoryview(code)[at] for code in objects for digest, at in _places(code)}


def with_constants(code: bytes, contents: Mapping[str, memoryview]) -> bytes:
    """An object file from LLVM, with its constants filled in."""
    filled = bytearray(code)
    for digest, place in _places(code):
        filled[place] = contents[digest]
    return bytes(filled)
