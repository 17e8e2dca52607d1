"""Compiled code on disk: a folder of archives, each named after a hash of all that made it.

Processes share it without locks. An entry appears whole or not at all, and one that is missing,
damaged or unreadable is simply made again.
"""

import hashlib
import os
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import tedsl
from tedsl.errors import ArgumentError, FileError
from tedsl.runtime import archive

PACKAGES = ("tedsl", "topi", "schedules")
_LIBRARIES = ("islpy", "llvmlite", "numpy", "sympy")
_DEFAULT_MB = 2048
_BLOCK_BYTES = 4096
# The folder may be one that the user keeps other things in, and only these are ever deleted.
_OURS = re.compile(r"[0-9a-f]{64}\.tedsl|[0-9a-f]{32}\.tedsl-part")


def folder() -> Path:
    if chosen := os.environ.get("TEDSL_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "tedsl")


def limit() -> int:
    """How many bytes the cache may hold. At 0 it is off."""
    setting = os.environ.get("TEDSL_CACHE_MB", "").strip() or str(_DEFAULT_MB)
    if not setting.isdecimal():
        raise ArgumentError(f"TEDSL_CACHE_MB must be a whole number, but is {setting!r}")
    return int(setting) << 20


def _source_files() -> list[str]:
    home = Path(tedsl.__file__).parents[1]
    found = []
    for package in PACKAGES:
        for parent, folders, names in os.walk(home / package):
            folders[:] = set(folders) - {"__pycache__"}
            found += [f"{parent}/{n}" for n in names if n.endswith((".py", ".ll", ".tedsl"))]
    return sorted(found)


def source_is_as_imported() -> bool:
    """Whether the files on disk are sure to be the compiler that this process is running."""
    try:
        changed = [os.stat(path).st_ctime for path in _source_files()]
    except OSError:
        return False
    return bool(changed) and max(changed) < tedsl._IMPORTED_AT


def installation_of(library: str) -> str:
    """What changes when a library is installed anew. Asking for its version would take too long."""
    spec = find_spec(library)
    status = os.stat((spec and spec.origin) or "")
    return f"{status.st_size} {status.st_mtime_ns}"


@cache
def _compiler() -> bytes | None:
    """A hash of tedsl's source and of the libraries installed with it, if they can be told."""
    digest = hashlib.sha256(sys.version.encode())
    try:
        for path in _source_files():
            with open(path, "rb", buffering=0) as file:
                digest.update(file.read() + b"\0")
        digest.update(" ".join(map(installation_of, _LIBRARIES)).encode())
    except OSError:
        return None
    return digest.digest() if source_is_as_imported() else None


def is_on() -> bool:
    return limit() > 0 and _compiler() is not None


def key_of(*parts: str) -> str:
    """The name of the entry that this compiler makes of `parts`."""
    digest = hashlib.sha256(_compiler() or b"")
    for part in parts:
        digest.update(hashlib.sha256(part.encode()).digest())
    return digest.hexdigest()


def get(key: str) -> Any:
    """What was put under a key, or None."""
    path = folder() / f"{key}.tedsl"
    try:
        entry = archive.read(path)
    except FileError:
        return None
    with suppress(OSError):
        os.utime(path)  # Marks it as recently used.
    return entry["value"] if entry.get("key") == key else None


def put(key: str, value: object) -> None:
    """Keep a value, if there is room for it and the folder can be written."""
    pieces, home, room = archive.packed({"key": key, "value": value}), folder(), limit()
    size = sum(map(len, pieces)) + _BLOCK_BYTES
    if size > room // 2:
        return
    with suppress(OSError, FileError):
        home.mkdir(0o700, parents=True, exist_ok=True)
        # Listing the folder is slow, so it is done about once for each 64th of the limit that is
        # written. The key serves as a dice throw, which spares the processes a shared counter.
        if int(key, 16) % room < 64 * size:
            _trim(home, room * 3 // 4 - size)
        archive.write_atomically(home / f"{key}.tedsl", pieces, durable=False)


def _trim(home: Path, room: int) -> None:
    """Delete the entries that were used longest ago, until the others fit."""
    entries = []
    for name in filter(_OURS.fullmatch, os.listdir(home)):
        with suppress(FileNotFoundError):
            status = (home / name).stat()
            entries.append((status.st_mtime_ns, status.st_size + _BLOCK_BYTES, name))
    for _, size, name in sorted(entries, reverse=True):
        room -= size
        if room < 0:
            with suppress(OSError):
                (home / name).unlink()
