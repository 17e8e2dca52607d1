"""Compiling a function without control flow. `tedsl.graph.compiler` has the steps."""

from inspect import unwrap
from typing import Any

from tedsl.codegen.target import Cpu, parse_target
from tedsl.graph.compiler.assemble import assemble
from tedsl.graph.compiler.dataflow import Dataflow
from tedsl.graph.compiler.progress import shown_on_terminal
from tedsl.graph.compiler.region import Region
from tedsl.graph.expr import Function
from tedsl.graph.infer import infer_type
from tedsl.graph.passes import optimize
from tedsl.graph.passes.eliminate import inline_lets


def compile_region(
    function: Function, target: str | Cpu = "llvm", opt_level: int = 3, log: Any = None
) -> Region:
    """Optimise and compile a straight-line function of tensors, of static or unknown sizes.

    The region takes an array for each parameter. It gives a new array or, if the function's
    result is a tuple, a flat tuple of them.
    """
    cpu = parse_target(target)
    with shown_on_terminal() as progress:
        fused = unwrap(optimize)(inline_lets(infer_type(function)), cpu, opt_level)
        return assemble(Dataflow(fused), cpu, log, progress)
