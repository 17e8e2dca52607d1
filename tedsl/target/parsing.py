"""From a target's text, such as "llvm -mcpu=x86-64-v3", to the target."""

from collections.abc import Callable, Sequence
from functools import cache

from tedsl.errors import DTypeError, TargetError
from tedsl.target.base import Target
from tedsl.target.cpu import parse_cpu
from tedsl.target.cuda import parse_gpu

_KINDS: dict[str, Callable[[Sequence[str]], Target]] = {"llvm": parse_cpu, "cuda": parse_gpu}


def parse_target(target: str | Target = "llvm", arithmetic: Sequence[str] = ()) -> Target:
    """The target that a kind and its options name. They override those of `arithmetic`."""
    if isinstance(target, Target):
        return target
    if not isinstance(target, str):
        raise DTypeError(f'a target is a string such as "llvm", but got {target!r}')
    return _parse(target, *arithmetic)


@cache
def _parse(text: str, *defaults: str) -> Target:
    kind, *words = text.split() or [""]
    if kind not in _KINDS:
        raise TargetError(
            f'unknown target {text!r}; use "llvm" or "cuda" or, say, "llvm -mcpu=x86-64-v3"'
        )
    return _KINDS[kind]([*defaults, *words])
