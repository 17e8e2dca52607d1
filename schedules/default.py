"""`auto`: a schedule for any computation."""

from typing import Any

from tedsl import te


def auto(outputs: Any, target: Any = "llvm") -> te.Schedule:
    """A schedule for these tensors on a target."""
    return te.create_schedule(outputs)
