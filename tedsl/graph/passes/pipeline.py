"""The passes that `graph.build` runs, in order."""

from typing import Any

from tedsl.errors import ArgumentError
from tedsl.graph.ir.expr import Expr
from tedsl.graph.passes.alter_layout import alter_op_layout
from tedsl.graph.passes.canonical import canonicalize_ops, simplify_inference
from tedsl.graph.passes.common import GraphPass
from tedsl.graph.passes.dot_products import fit_dot_products
from tedsl.graph.passes.eliminate import eliminate_common_subexpressions, eliminate_dead_code
from tedsl.graph.passes.fold import fold_constants
from tedsl.graph.passes.fuse import LARGEST_GROUP, fuse_ops, open_groups
from tedsl.graph.passes.narrow import narrow_products
from tedsl.graph.passes.panels import pack_before_decoding
from tedsl.graph.passes.quantization import fold_quantization
from tedsl.graph.passes.recognize import recognize_products
from tedsl.graph.passes.scales import fold_scales
from tedsl.target import Target, parse_target


def check_opt_level(opt_level: int) -> None:
    if opt_level not in (0, 1, 2, 3):
        raise ArgumentError(f"opt_level must be 0, 1, 2 or 3, but got {opt_level!r}")


@GraphPass
def optimize(function: Expr, target: str | Target = "llvm", opt_level: int = 3) -> Expr:
    """The graph as `graph.build` compiles it, with every operator inside a group.

    Level 0 makes each operator a group, as written. Level 1 fuses. Level 2 also simplifies and
    folds constants. Level 3 also changes weights, layouts and algorithms to suit the target.
    """
    check_opt_level(opt_level)
    passes: list[tuple[Any, ...]] = [
        (1, eliminate_dead_code),
        (2, simplify_inference),
        (2, canonicalize_ops),
        (3, recognize_products),
        (3, fold_quantization, target),
        (2, narrow_products, target),
        (3, eliminate_common_subexpressions),
        (3, fold_scales, target),
        (3, alter_op_layout, None, parse_target(target)),
        (3, pack_before_decoding),
        (2, eliminate_common_subexpressions),
        # Folding once, at the end, takes each weight to its final form in a single kernel.
        (2, fold_constants, target),
        (3, fit_dot_products, target),
        (0, fuse_ops, LARGEST_GROUP if opt_level else 1),
    ]
    function = open_groups(function)
    for level, change, *options in passes:
        if level <= opt_level:
            function = change.on_typed(function, *options)
    return function
