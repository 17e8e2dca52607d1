"""What programs may rely on, as plain data: names, signatures, members of classes, and flags."""

import contextlib
import inspect
import io
import re
from functools import reduce
from importlib import import_module

import numpy as np

import tedsl
import topi
from tedsl import te

MODULES = [
    *("schedules", "topi", "topi.image", "topi.nn", "topi.vision"),
    *("tedsl", "tedsl.driver", "tedsl.runtime", "tedsl.te", "tedsl.graph"),
    *(f"tedsl.graph.{name}" for name in ("image", "nn", "passes", "vision")),
    *("tedsl.graph.onnx", "tedsl.graph.onnx.backend", "tedsl.compat"),
    *(f"tedsl.compat.{name}" for name in ("contrib", "ir", "nd", "relay", "runtime", "target")),
    *(f"tedsl.compat.{name}" for name in ("te", "testing", "tir", "topi", "transform")),
]
# The manual imports these, though their package has no `__all__`.
DOCUMENTED = {"tedsl.ir": ["Const", "For", "LoopKind", "Node", "Stmt", "rewrite"]}
COMMANDS = ("bench", "run", "tune")


def _schedule(language):
    y = language.placeholder((4,), "float32") + 1
    return language.create_schedule(y), y


def _stage(language):
    s, y = _schedule(language)
    return s[y]


# Objects that users are handed, whose classes no package exports.
RESULTS = {
    "jit": lambda: tedsl.jit(topi.exp),
    "stage": lambda: _stage(te),
    "operation": lambda: _schedule(te)[1].op,
    "compat schedule": lambda: _schedule(tedsl.compat.te)[0],
    "compat stage": lambda: _stage(tedsl.compat.te),
    "compat array": lambda: tedsl.compat.nd.array(np.ones(1)),
}


def find(module, path):
    """What `from module import name` gives, or a member of it, as in "Class.method"."""
    name, *members = path.split(".")
    if module == "results":
        return reduce(getattr, members, type(RESULTS[name]()))
    return reduce(getattr, members, getattr(__import__(module, fromlist=[name]), name))


def parameters(thing):
    """The name, kind and default of each parameter, or None for what has no signature."""
    try:
        found = inspect.signature(thing).parameters.values()
    except (TypeError, ValueError):
        return None
    return [[p.name, p.kind.name, _spelled(p.default)] for p in found]


def _spelled(default):
    if default is inspect.Parameter.empty:
        return None
    return repr(default) if isinstance(default, int | float | str | tuple | None) else "..."


def members(cls):
    """The names without an underscore that tedsl gives a class, and its operators."""
    ours = [c for c in cls.__mro__ if c.__module__.startswith(("tedsl", "topi"))]
    names = {name for c in ours for name in vars(c) if not name.startswith("_")}
    operators = {name for name in dir(np.ndarray) if name.startswith("__")} - set(dir(object))
    defined = {n for c in ours for n, x in vars(c).items() if inspect.isfunction(x)}
    return sorted(names | (defined & {*operators, "__call__"}))


def flags(main, command):
    """The options that a command's help lists."""
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main([command, "--help"])
    return sorted(set(re.findall(r"(?<![\w-])--[a-z][\w-]*", text.getvalue())))


def describe():
    """A row for each public name: its module, its path, its parameters, and how it is pickled."""
    exported = {module: import_module(module).__all__ for module in MODULES}
    for module, names in {**exported, **DOCUMENTED, "results": RESULTS}.items():
        for name in sorted(names):
            thing = find(module, name)
            is_defined = inspect.isclass(thing) or inspect.isfunction(thing)
            is_named = is_defined and "<" not in thing.__qualname__ and module != "results"
            home = [thing.__module__, thing.__qualname__] if is_named else None
            yield module, name, None if module == "results" else parameters(thing), home
            for member in members(thing) if inspect.isclass(thing) else ():
                yield module, f"{name}.{member}", parameters(getattr(thing, member)), None
