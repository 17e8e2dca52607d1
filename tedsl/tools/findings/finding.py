"""What a check reports."""

from dataclasses import dataclass

from tedsl.lang import Operation


@dataclass(frozen=True)
class Finding:
    """What a stage pays, and what to try. `share` is the part of the estimated time it touches.

    docs/workbench.md lists the kinds.
    """

    kind: str
    stage: str
    cost: str
    suggestion: str
    share: float = 0


@dataclass(frozen=True)
class Fault:
    """A finding in one place, with the cycles that it touches."""

    kind: str
    op: Operation
    cost: str
    suggestion: str
    cycles: float
    tile: tuple[int, ...] | None = None
    """If it is a fault of a tile: the extents of its unrolled and vector loops."""
