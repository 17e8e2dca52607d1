"""Passes: plain functions from a module or function to a new one with the same results."""

from tedsl.graph.passes.alter_layout import alter_op_layout
from tedsl.graph.passes.canonical import canonicalize_ops, simplify_inference
from tedsl.graph.passes.dot_products import fit_dot_products
from tedsl.graph.passes.eliminate import eliminate_common_subexpressions, eliminate_dead_code
from tedsl.graph.passes.fold import fold_constants
from tedsl.graph.passes.fuse import fuse_ops
from tedsl.graph.passes.narrow import narrow_products
from tedsl.graph.passes.panels import pack_before_decoding
from tedsl.graph.passes.pipeline import optimize
from tedsl.graph.passes.quantization import fold_quantization
from tedsl.graph.passes.recognize import recognize_products
from tedsl.graph.passes.scales import fold_scales
from tedsl.graph.typing.infer import infer_type

__all__ = [
    "alter_op_layout",
    "canonicalize_ops",
    "eliminate_common_subexpressions",
    "eliminate_dead_code",
    "fit_dot_products",
    "fold_constants",
    "fold_quantization",
    "fold_scales",
    "fuse_ops",
    "infer_type",
    "narrow_products",
    "optimize",
    "pack_before_decoding",
    "recognize_products",
    "simplify_inference",
]
