"""TVM's tree of modules, and its classes, without a file or a class of ours for each."""

import sys
from collections.abc import Callable
from importlib import import_module
from inspect import signature
from types import ModuleType
from typing import Any

from tedsl.compat.missing import lacking
from tedsl.errors import TedslError

_PACKAGE = "tedsl.compat"


def submodule(name: str, instead: str, /, *aliases: str, **members: object) -> Any:
    """A module that is too small for a file. As with `os.path`, importing its parent provides it.

    `aliases` are its other names in that parent. `instead` is where to look for what it lacks.
    """
    module = ModuleType(name)
    missing = lacking(name.removeprefix(f"{_PACKAGE}."), instead)
    vars(module).update(members, __all__=list(members), __getattr__=missing)
    for each in (name, *(f"{name.rpartition('.')[0]}.{alias}" for alias in aliases)):
        sys.modules[each] = module
    return module


def install() -> None:
    """Make `import tvm` mean `tedsl.compat`, for the rest of this process."""
    package = import_module(_PACKAGE)
    if sys.modules.get("tvm", package) is not package:
        raise TedslError("another tvm is already imported; call tedsl.compat.install() before it")
    for name in package.__all__:
        getattr(package, name)  # Some are loaded on first use.
    for name, module in list(sys.modules.items()):
        if f"{name}.".startswith(f"{_PACKAGE}."):
            sys.modules[f"tvm{name.removeprefix(_PACKAGE)}"] = module


def is_installed() -> bool:
    return sys.modules.get("tvm") is sys.modules[_PACKAGE]


class _NodeClass(type):
    _make: Callable[..., object]
    _test: Callable[[object], bool]

    def __call__(cls, *args: object, **named: object) -> object:
        return cls._make(*args, **named)

    def __instancecheck__(cls, value: object) -> bool:
        return cls._test(value)


def node_class(test: Callable[[Any], bool]) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function into one of TVM's classes, whose instances are what passes `test`."""

    def decorate(make: Callable[..., Any]) -> Any:
        members: dict[str, object] = {
            "__module__": make.__module__,
            "__doc__": make.__doc__,
            "_make": make,
        }
        members |= {"_test": test, "__signature__": signature(make)}
        return _NodeClass(make.__name__, (), members)

    return decorate
