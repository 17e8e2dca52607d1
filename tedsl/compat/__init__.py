"""Run scripts for TVM 0.7 to 0.19: `import tedsl.compat as tvm`, or call `install()`.

Where TVM's signatures or numbers are not tedsl's, these are TVM's, or an error.
"""

from importlib import import_module
from types import ModuleType

from tedsl.compat import driver, ir, nd, runtime, target, te, testing, tir, transform
from tedsl.compat.driver import build, lower
from tedsl.compat.ir import IRModule
from tedsl.compat.missing import lacking
from tedsl.compat.modules import install, submodule
from tedsl.compat.nd import cpu, cuda, device, gpu
from tedsl.compat.runtime import const, convert
from tedsl.errors import TedslError as TVMError

__version__ = "0.19.0+tedsl"
context = device
error = submodule(f"{__name__}.error", "tedsl.errors", TVMError=TVMError)
_LAZY = ("autotvm", "contrib", "relay", "topi")
_missing = lacking("tvm", "tedsl")


def __getattr__(name: str) -> ModuleType:
    return import_module(f"{__name__}.{name}") if name in _LAZY else _missing(name)


__all__ = [
    *(
        "IRModule",
        "TVMError",
        "build",
        "const",
        "context",
        "convert",
        "cpu",
        "cuda",
        "device",
        "driver",
    ),
    *("error", "gpu", "install", "ir", "lower", "nd", "runtime", "target", "te", "testing", "tir"),
    *("transform", *_LAZY),
]
