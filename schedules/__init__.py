"""How computations run on a target: default schedules, and the choice of layouts."""

from schedules.default import auto

__all__ = ["auto"]
