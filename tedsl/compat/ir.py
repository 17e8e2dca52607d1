"""`tvm.ir`."""

from collections.abc import Mapping
from typing import Any

from tedsl import graph
from tedsl.compat import transform as _transform
from tedsl.compat.missing import lacking
from tedsl.compat.modules import submodule
from tedsl.compat.relay_ops import get_op
from tedsl.compat.tir import PrimExpr
from tedsl.compat.values import Expr
from tedsl.errors import ArgumentError
from tedsl.graph import GlobalTypeVar, GlobalVar, TensorType, TupleType, Type


class IRModule(graph.Module):
    __getattr__ = lacking("IRModule", "tedsl.graph.Module")

    @classmethod
    def of(cls, mod: graph.Module) -> "IRModule":
        result = cls()
        result.__dict__.update(vars(mod.copy()))
        return result

    @classmethod
    def from_expr(
        cls,
        expr: Any,
        functions: Mapping[str | GlobalVar, graph.Function] | None = None,
        type_defs: Mapping[GlobalTypeVar, graph.TypeData] | None = None,
    ) -> "IRModule":
        mod = cls.of(graph.Module.from_expr(expr))
        for key, definition in [*(type_defs or {}).items(), *(functions or {}).items()]:
            mod[key] = definition
        return mod

    def get_global_vars(self) -> list[GlobalVar]:
        return list(map(self.get_global_var, self))

    def get_type(self, name: str) -> tuple[GlobalTypeVar | graph.Constructor, ...]:
        """A data type, and then its constructors."""
        header = self.get_global_type_var(name)
        return (header, *self[header].constructors)

    def update_func(self, var: GlobalVar, func: graph.Function) -> None:
        self[var] = func

    def astext(self, show_meta_data: bool = True) -> str:
        """tedsl's text form, which is close to Relay's."""
        return str(self) if show_meta_data else repr(self)


def structural_equal(a: Any, b: Any, map_free_vars: bool = False) -> bool:
    """Of Relay's values, modules and types, and of scalar expressions."""
    if isinstance(a, Expr) and isinstance(b, Expr):
        return a.dtype == b.dtype and a.native.raw is b.native.raw
    if not all(isinstance(each, graph.Expr | graph.Module) for each in (a, b)):
        return type(a) is type(b) and bool(a == b)
    if map_free_vars and isinstance(a, graph.Expr) and isinstance(b, graph.Expr):
        a, b = (graph.Function(graph.free_vars(each), each) for each in (a, b))
    return graph.structural_equal(a, b)


def assert_structural_equal(lhs: Any, rhs: Any, map_free_vars: bool = False) -> None:
    if not structural_equal(lhs, rhs, map_free_vars):
        raise ArgumentError(f"these are not structurally equal:\n{lhs!r}\nand\n{rhs!r}")


class Op(graph.Op):
    get = staticmethod(get_op)


transform = submodule(
    f"{__name__}.transform",
    "tedsl.graph.passes",
    **{name: getattr(_transform, name) for name in _transform.__all__},
)
module = submodule(f"{__name__}.module", "tedsl.graph.Module", IRModule=IRModule)
container = submodule(f"{__name__}.container", "Python's lists and dicts", Array=list, Map=dict)

__getattr__ = lacking("ir", "tedsl.graph")
__all__ = ["GlobalTypeVar", "GlobalVar", "IRModule", "Op", "PrimExpr", "TensorType", "TupleType"]
__all__ += ["Type", "assert_structural_equal", "container", "module", "structural_equal"]
__all__ += ["transform"]
