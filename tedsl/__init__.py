"""tedsl: write a computation, schedule it, compile it for this CPU or for a GPU."""

import sys
from importlib import import_module
from time import time as _time
from typing import Any

from tedsl.errors import (
    ArgumentError,
    BoundsError,
    DefinitionError,
    DTypeError,
    FileError,
    ScheduleError,
    ShapeError,
    TargetError,
    TedslError,
)
from tedsl.moved import MovedModules

if sys.platform == "win32":
    raise ImportError("tedsl runs on Linux and macOS, and not on Windows; there, use it under WSL")

__version__ = "0.1.0"
_IMPORTED_AT = _time()  # The cache trusts no source file that has changed since.
sys.meta_path.append(MovedModules())

# Loaded on first use, so that running a saved kernel does not import the compiler.
_HOMES = {
    "bench": "tedsl.tools.bench",
    "build": "tedsl.driver",
    "const": "tedsl.lang",
    "convert": "tedsl.lang",
    "explain": "tedsl.tools.explain",
    "get_num_threads": "tedsl.runtime",
    "jit": "tedsl.tracing.jit",
    "load": "tedsl.loading",
    "lower": "tedsl.driver",
    "profile": "tedsl.tools.profile",
    "set_num_threads": "tedsl.runtime",
    "to_gpu": "tedsl.runtime.cuda.arrays",
    "tune": "tedsl.tuning.tune",
}
_MODULES = ("compat", "graph", "te")

__all__ = [
    "ArgumentError",
    "BoundsError",
    "DTypeError",
    "DefinitionError",
    "FileError",
    "ScheduleError",
    "ShapeError",
    "TargetError",
    "TedslError",
    *_HOMES,
    *_MODULES,
]


def __getattr__(name: str) -> Any:
    if name in _MODULES or name == "torch":  # It needs PyTorch, so `import *` leaves it out.
        return import_module(f"tedsl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tedsl' has no attribute {name!r}")
    globals()[name] = value = getattr(import_module(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
