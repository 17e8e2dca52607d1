"""Run CPU scripts for TVM 0.7 to 0.19: `import tedsl.compat as tvm`.

Where TVM's signatures or numbers are not tedsl's, these are TVM's, or an error.
"""

from importlib import import_module
from typing import Any

from tedsl.compat import ir, nd, runtime, target, te, testing, tir, transform
from tedsl.compat.ir import IRModule
from tedsl.compat.missing import lacking
from tedsl.compat.nd import cpu, device
from tedsl.compat.runtime import build, lower
from tedsl.errors import TedslError as TVMError

context = device
_LAZY = ("contrib", "relay", "topi")
_missing = lacking("tvm", "tedsl")


def __getattr__(name: str) -> Any:
    return import_module(f"{__name__}.{name}") if name in _LAZY else _missing(name)


__all__ = [
    *("IRModule", "TVMError", "build", "context", "cpu", "device", "ir", "lower", "nd", "runtime"),
    *("target", "te", "testing", "tir", "transform", *_LAZY),
]
