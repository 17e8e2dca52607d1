"""Random numbers, on graph values: one for each function of `topi.random`."""

from typing import Any

from tedsl.graph.ops.registry import family_member, operator_names

__all__ = operator_names("random")


def __getattr__(name: str) -> Any:
    return family_member("random", name)


def __dir__() -> list[str]:
    return __all__
