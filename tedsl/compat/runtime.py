"""`tvm.runtime`."""

import os
from collections.abc import Mapping
from typing import Any

from tedsl.compat import nd
from tedsl.compat.built import Module
from tedsl.compat.containers import ADT
from tedsl.compat.driver import build, lower  # noqa: F401  (Pickles name them here.)
from tedsl.compat.executors import Library
from tedsl.compat.missing import lacking
from tedsl.compat.modules import submodule
from tedsl.compat.relay_ops import register_changed
from tedsl.compat.tir import const
from tedsl.compat.values import Tensor
from tedsl.loading import load
from tedsl.runtime import Kernel, archive

NDArray, cpu, device = nd.NDArray, nd.cpu, nd.device
ndarray = submodule(f"{__name__}.ndarray", "NumPy", **{n: getattr(nd, n) for n in nd.__all__})
container = submodule(f"{__name__}.container", "Python's lists", ADT=ADT, String=str)


def convert(value: object) -> Any:
    if isinstance(value, tuple | list):
        return [convert(item) for item in value]
    if isinstance(value, Mapping):
        return {key: convert(item) for key, item in value.items()}
    return value if isinstance(value, Tensor | NDArray | str | None) else const(value)


def enabled(target: object) -> bool:
    return nd.is_enabled(target)


def load_module(path: str | os.PathLike[str]) -> Module | Library:
    if (data := archive.read(path)).get("kind") == "functions":
        return Module.from_data(data)
    del data  # A model's weights are not held twice.
    register_changed()
    loaded = load(path)
    return Module(loaded) if isinstance(loaded, Kernel) else Library(loaded)


__getattr__ = lacking("runtime", "tedsl.build and tedsl.load")
__all__ = ["Module", "NDArray", "const", "container", "convert", "cpu", "device", "enabled"]
__all__ += ["load_module", "ndarray"]
