"""Compiling a function without control flow. `tedsl.graph.backend` has the steps."""

from typing import cast

from tedsl.graph.backend.assemble import assemble
from tedsl.graph.backend.compiling import Options
from tedsl.graph.backend.dataflow import Dataflow
from tedsl.graph.backend.progress import shown_on_terminal
from tedsl.graph.driver.caching import cached
from tedsl.graph.ir.expr import Function, Var
from tedsl.graph.ir.traverse import substitute
from tedsl.graph.ir.types import ANY, TensorType
from tedsl.graph.passes import optimize
from tedsl.graph.passes.eliminate import inline_lets
from tedsl.graph.runtime.region import Region
from tedsl.graph.typing.infer import infer_type
from tedsl.lang import var


def compile_region(function: Function, options: Options) -> Region:
    """Optimise and compile a straight-line function of tensors, of static or unknown sizes.

    The region takes an array for each parameter. It gives a new array or, if the function's
    result is a tuple, a flat tuple of them.
    """
    with shown_on_terminal() as progress:
        typed = _with_named_sizes(inline_lets(infer_type(function)))
        fused = optimize.on_typed(typed, options.target, options.opt_level)
        return assemble(Dataflow(cast(Function, fused)), options, progress)


def cached_region(function: Function, options: Options) -> Region:
    """`compile_region`, through the cache on disk."""
    return cached(Region, function, options, lambda: compile_region(function, options))


def _with_named_sizes(function: Function) -> Function:
    """A variable for each `Any` of a parameter, so that passes see where two sizes are equal."""
    named = {}
    for param in function.params:
        type, name = param.type_annotation, param.name
        if isinstance(type, TensorType) and any(size is ANY for size in type.shape):
            shape = [var(f"{name}.shape[{n}]") if s is ANY else s for n, s in enumerate(type.shape)]
            named[param] = Var(name, TensorType(shape, type.dtype))
    return substitute(function, named) if named else function
