"""Modules that pickles of earlier releases name, and where their contents are.

A pickle holds the file in which a class or function was defined, private or not. Importing such a
name gives a module that forwards to the present one.
"""

from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType

_MOVED = {
    "tedsl.workbench": "tedsl",
    "tedsl.workbench.bench": "tedsl.tools.bench",
    "tedsl.workbench.explain": "tedsl.tools.explain",
    "tedsl.workbench.jit": "tedsl",
    "tedsl.workbench.profile": "tedsl.tools.profile",
    "tedsl.workbench.tuning": "tedsl",
    "tedsl.workbench.tuning.front": "tedsl",
    "tedsl.graph.infer": "tedsl.graph.typing.infer",
    **{
        f"tedsl.graph.{name}": "tedsl.graph"
        for name in (
            *("building", "data_types", "equality", "executable", "expr", "module", "op"),
            *("patterns", "registry", "tensor_arrays", "traverse", "types"),
        )
    },
}
_RENAMED = {("tedsl.workbench.profile", "Stage"): "StageTime"}


class MovedModules:
    """A finder and loader for `sys.meta_path`. It comes last, so it hides no real module."""

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name in _MOVED else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        old = module.__name__
        home = import_module(_MOVED[old])

        def find(name: str) -> object:
            return getattr(home, _RENAMED.get((old, name), name))

        vars(module)["__getattr__"] = find
