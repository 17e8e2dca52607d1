"""`tvm.relay.prelude`, with the names of early and of later versions."""

from collections.abc import Callable, Sequence
from typing import Any

from tedsl import graph
from tedsl.compat.ir import IRModule
from tedsl.compat.values import unwrap

_SPELLINGS = {"optional": "Option", "some": "Some", "none": "Nothing"}


class Prelude(graph.Prelude):
    """Later versions look up functions, constructors and types apart. Here all are found alike."""

    def __init__(self, mod: graph.Module | None = None) -> None:
        super().__init__(IRModule() if mod is None else mod)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(_SPELLINGS.get(name, name))

    def get_global_var(self, canonical: str, dtype: str) -> Any:
        return self.get_var(canonical, dtype)

    def get_global_var_static(self, canonical: str, dtype: str, shape: Sequence[object]) -> Any:
        return self.get_var_static(canonical, dtype, unwrap(shape))

    def get_ctor(self, ty_name: str, canonical: str, dtype: str) -> Any:
        return self.get_var(canonical, dtype)

    def get_ctor_static(self, ty_name: str, name: str, dtype: str, shape: Sequence[object]) -> Any:
        return self.get_global_var_static(name, dtype, shape)

    get_type = get_tensor_ctor = get_global_var
    get_type_static = get_tensor_ctor_static = get_global_var_static


class StaticTensorArrayOps(graph.StaticTensorArrayOps):
    """Defining any one part of a family, as with `define_tensor_array`, defines all of it."""

    def __getattr__(self, name: str) -> Callable[[], None]:
        if not name.startswith("define_tensor_"):
            raise AttributeError(f"a family of tensor arrays has no {name!r}")
        return self.register

    def define_tensor_get_data(self, data_shape: Sequence[object] | None = None) -> None:
        shape = self.shape if data_shape is None else data_shape
        StaticTensorArrayOps(self.prelude, self.dtype, shape).register()

    get_global_var = get_type = get_ctor = graph.StaticTensorArrayOps.get_var


def while_loop(
    cond: Callable[..., graph.Expr],
    loop_vars: Sequence[graph.Expr],
    loop_bodies: Callable[..., Sequence[graph.Expr]],
) -> graph.Expr:
    """A function of the first values of `loop_vars`, which gives the tuple of their last ones."""
    loop = graph.Var("while_loop")
    state = [
        graph.Var(x.name, x.type_annotation)
        if isinstance(x, graph.Var)
        else graph.Var("state", graph.type_of(x))
        for x in loop_vars
    ]
    body = graph.If(cond(*state), loop(*loop_bodies(*state)), graph.Tuple(state))
    return graph.Let(loop, graph.Function(state, body), loop)
