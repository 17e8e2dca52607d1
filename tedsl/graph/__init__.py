"""Graphs of operators, with control flow and data types, and their compiler.

Each layer imports only those below it in this list.

prelude     lists, options and arrays of tensors
driver      build, and its cache
vm          the executor for control flow
passes      simplifying, folding, layouts and fusion
backend     from fused groups to native code
text        str(mod), parse and to_dot
typing      type_of and infer_type
ops         operators, bound to their functions in topi
runtime     executables
ir          nodes, types and modules; walking and comparing them
"""

from importlib import import_module
from typing import Any as _Anything

import tedsl.graph.lazy as _lazy

_MODULES = ("image", "nn", "passes", "random", "vision")


# Each name is loaded on first use, so that running a saved graph does not import the compiler.
def __getattr__(name: str) -> _Anything:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name == "__all__":
        return [*_lazy.PUBLIC, *_MODULES, *_lazy.lookup("operator_names")()]
    if name not in _lazy.PUBLIC:
        return _lazy.lookup("family_member")("", name)
    globals()[name] = value = _lazy.lookup(name)
    return value


def __dir__() -> list[str]:
    return sorted(__getattr__("__all__"))
