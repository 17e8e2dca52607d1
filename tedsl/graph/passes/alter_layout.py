"""AlterOpLayout: let hooks replace operators, and insert the changes of layout that follow."""

from collections.abc import Callable, Mapping
from typing import Any

from tedsl.errors import ArgumentError, DTypeError, ShapeError, TedslError
from tedsl.graph.ir.expr import Call, Expr, Tuple, TupleGetItem, is_op_call
from tedsl.graph.ir.traverse import post_order, rebuilt
from tedsl.graph.ir.types import Type, tensor_types
from tedsl.graph.ops.registry import get_op
from tedsl.graph.passes.common import GraphPass
from tedsl.graph.passes.layout_rules import (
    LaidOut,
    Placed,
    Transforms,
    check_divides,
    rule_for,
)
from tedsl.graph.passes.target_hooks import target_hooks
from tedsl.graph.typing.infer import type_of
from tedsl.graph.typing.layouts import WINOGRAD, WINOGRAD_WEIGHT, declared_layouts, has_layouts
from tedsl.target import Target, parse_target

Hook = Callable[[Mapping[str, Any], list[Expr], list[Type], Type], Expr | None]


@GraphPass
def alter_op_layout(
    function: Expr, hooks: Mapping[str, Hook] | None = None, target: str | Target = "llvm"
) -> Expr:
    """Replace operators by forms with other layouts, and transform values only where needed.

        relu(conv2d(x, w))      ->      x = layout_transform(x, "NCHW", "NCHW16c")
                                        y = relu(conv2d(x, w, data_layout="NCHW16c"))
                                        layout_transform(y, "NCHW16c", "NCHW")

    `hooks` maps operators' names to functions of `(attrs, inputs, tinfos, out_type)`, and defaults
    to those of `target`. A hook gets the inputs in their original layouts, with their types as
    `tinfos`. It gives None, or a call with as many inputs and results, whose attributes may name
    other layouts. A replacement whose factors may not divide the sizes is ignored.
    """
    if hooks is None:
        hooks = target_hooks(parse_target(target))
    elif not isinstance(hooks, Mapping) or not all(map(callable, hooks.values())):
        raise DTypeError(f"hooks must map the names of operators to functions, but got {hooks!r}")
    rewriter = _Rewriter({get_op(name).name: hook for name, hook in hooks.items()})
    for node in post_order(function):
        rewriter.placed[node] = rewriter.rewritten(node)
    return rewriter.restored(rewriter.placed[function])


class _Rewriter:
    def __init__(self, hooks: Mapping[str, Hook]) -> None:
        self.hooks, self.transforms = hooks, Transforms()
        self.placed: dict[Expr, Placed] = {}
        self._tuples: dict[Placed, Expr] = {}

    def restored(self, placed: Placed) -> Expr:
        if isinstance(placed, LaidOut):
            return self.transforms.restored(placed)
        if placed not in self._tuples:
            self._tuples[placed] = Tuple(map(self.restored, placed))
        return self._tuples[placed]

    def rewritten(self, node: Expr) -> Placed:
        children = [self.placed[child] for child in node.children]
        if isinstance(node, Tuple):
            return tuple(children)
        if isinstance(node, TupleGetItem) and isinstance(children[0], tuple):
            return children[0][node.index]
        if is_op_call(node):
            result = self._replaced(node, children) if node.op.name in self.hooks else None
            if result := result or self._followed(node, children):
                return result
        return LaidOut(rebuilt(node, [self.restored(child) for child in children]))

    def _followed(self, call: Call, args: list[Placed]) -> LaidOut | None:
        try:
            result = rule_for(call)(call, args, self.transforms)
            return result if result and type_of(self.restored(result)) == type_of(call) else None
        except (TedslError, TypeError, ValueError):
            # A user's operator that was written for one rank may fail in any of these ways.
            return None

    def _replaced(self, call: Call, args: list[Placed]) -> LaidOut | None:
        inputs, wanted = [self.restored(arg) for arg in args], type_of(call)
        tinfos = [type_of(arg) for arg in call.args]
        new: Any = self.hooks[call.op.name](dict(call.attrs), list(inputs), tinfos, wanted)
        if new is None:
            return None
        if not is_op_call(new) or len(new.args) != len(inputs):
            raise ArgumentError(
                f"the hook for {call.op.name} must give None or a call to an operator with "
                f"{len(inputs)} inputs, but gave {new!r}"
            )
        given = zip(new.args, inputs, args, strict=True)
        operands = [arg if operand is same else LaidOut(operand) for operand, same, arg in given]
        try:
            result = self._laid_out(call, new, operands)
            found = type_of(self.restored(result))
        except ShapeError:
            return None
        if found != wanted and all(type.is_static for type in tensor_types(wanted)):
            raise ArgumentError(f"the hook for {call.op.name} turns a {wanted} into a {found}")
        return result if found == wanted else None

    def _laid_out(self, call: Call, new: Call, operands: list[Any]) -> LaidOut:
        """A hook's call, with each operand brought from the old call's layout to its own."""
        if not (has_layouts(call) and has_layouts(new)):
            return LaidOut(new)
        (labels, original), (needs, current) = declared_layouts(call), declared_layouts(new)
        if new.op.name == WINOGRAD and call.op.name != WINOGRAD:
            labels[1:] = [WINOGRAD_WEIGHT]
        check_divides(call, original, current)
        moved = list(map(self.transforms.into, operands, labels, needs))
        return LaidOut(new.with_children([*moved, *new.args[len(moved) :]]), original, current)
