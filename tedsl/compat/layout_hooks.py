"""The hooks that scripts register for `AlterOpLayout`."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

from tedsl import graph
from tedsl.errors import ArgumentError

Hook = Callable[..., graph.Expr | None]
_hooks: dict[str, tuple[int, Hook]] = {}
"""For each operator, the level of its hook, and the hook."""


class Attrs(dict[str, Any]):
    """A call's attributes, by key or by name."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"this call has no attribute {name!r}")
        return self[name]

    get_int = get_str = get_int_tuple = dict.__getitem__


def register_alter_op_layout(
    op_name: str, alter_layout: Hook | None = None, level: int = 10
) -> Any:
    """Of an operator's hooks, that of the highest level counts. Also a decorator."""
    if alter_layout is None:
        return partial(register_alter_op_layout, op_name, level=level)
    name = graph.get_op(op_name).name
    if level >= _hooks.get(name, (level,))[0]:
        _hooks[name] = level, alter_layout
    return alter_layout


class TempOpAttr:
    """A hook for the length of a `with` block."""

    def __init__(self, op_name: str, attr_key: str, attr_value: Hook) -> None:
        if attr_key != "FTVMAlterOpLayout":
            raise ArgumentError(f'only "FTVMAlterOpLayout" can be set, but got {attr_key!r}')
        self._name, self._hook = graph.get_op(op_name).name, attr_value

    def __enter__(self) -> Self:
        self._before = _hooks.get(self._name)
        _hooks[self._name] = 10, self._hook
        return self

    def __exit__(self, *error: object) -> None:
        del _hooks[self._name]
        if self._before:
            _hooks[self._name] = self._before


def _called(hook: Hook, attrs: dict[str, Any], *others: object) -> graph.Expr | None:
    return hook(Attrs(attrs), *others)


def alter_op_layout(mod: graph.Module) -> graph.Module:
    """With the registered hooks, or if there are none, with the target's."""
    hooks = {name: partial(_called, hook) for name, (_, hook) in _hooks.items()}
    altered: graph.Module = graph.passes.alter_op_layout(mod, hooks or None)
    return altered


def with_registered_layouts(mod: graph.Module) -> graph.Module:
    return alter_op_layout(graph.passes.canonicalize_ops(mod)) if _hooks else mod
