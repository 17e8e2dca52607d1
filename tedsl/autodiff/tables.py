"""Tensors of indices and masks that are only formulas, such as `arange` and a causal mask."""

from tedsl.arith import simplify
from tedsl.autodiff.copies import with_loads
from tedsl.autodiff.nests import index_of
from tedsl.ir import Expr, Load, Reduction, dtypes, substitute, walk
from tedsl.lang import Output

_DEEPEST = 8


def seen_through(expr: Expr, depth: int = _DEEPEST) -> Expr:
    """An index or a condition with such tensors inlined, so that it is not taken for data."""
    return with_loads(expr, lambda load: _formula(load, depth)) if depth else expr


def _formula(load: Load, depth: int) -> Expr | None:
    assert isinstance(load.buffer, Output)
    definition = load.buffer.op.definition
    if not definition or definition.kind != "compute" or dtypes.is_float(load.dtype):
        return None
    value = definition.values[definition.outputs.index(load.buffer)]
    if any(isinstance(node, Reduction) for node in walk(value)):
        return None
    point = dict(zip(index_of(definition.axes), load.indices, strict=True))
    value = simplify(seen_through(simplify(substitute(value, point)), depth - 1))
    is_exact = all(isinstance(x, Expr) and not dtypes.is_float(x.dtype) for x in walk(value))
    return value if is_exact and not value.reads else None
