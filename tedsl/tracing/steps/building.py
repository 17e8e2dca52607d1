"""How `jit` builds a computation for which nobody has chosen a schedule."""

from collections.abc import Sequence

import schedules
from tedsl.driver import compile_schedule
from tedsl.lang import Tensor
from tedsl.runtime import Kernel
from tedsl.target import Target
from tedsl.target.cuda import Gpu
from tedsl.tracing.steps.cutting import cut
from tedsl.tracing.steps.templates import steps_of


def by_default(
    outputs: Sequence[Tensor], args: Sequence[Tensor], target: Target, name: str
) -> Kernel:
    """With `schedules.auto`: as a whole, or else each distinct step alone."""
    # Only a CPU's programs can invoke others.
    if isinstance(target, Gpu) or len(pieces := cut(outputs)) == 1:
        return compile_schedule(schedules.auto(outputs, target), args, target, name)
    # This brings in the graph's back end, which most calls never need.
    from tedsl.tracing.steps.program import compile_steps

    return compile_steps(steps_of(pieces, outputs), args, target, name)
