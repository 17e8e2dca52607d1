"""Compiled graphs as the content of an archive, for `save` and for the cache on disk."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tedsl.codegen.target import Cpu, parse_target
from tedsl.driver import cache
from tedsl.errors import FileError, TedslError
from tedsl.graph.compiler.region import Region
from tedsl.graph.expr import Function, is_op_call
from tedsl.graph.identity import digest_of
from tedsl.graph.registry import is_built_in
from tedsl.graph.traverse import post_order
from tedsl.runtime import Kernel

T = TypeVar("T")
KernelMaker = Callable[[dict[str, Any]], Kernel]


def _has_users_ops(*functions: Function) -> bool:
    """What a user's function does may depend on globals or files, so no key can stand for it."""
    operators = {node.op for node in post_order(*functions) if is_op_call(node)}  # type: ignore[attr-defined]
    return not all(map(is_built_in, operators))


def cached(
    kind: Any, function: Function, cpu: Cpu, opt_level: int, log: Any, compile: Callable[[], T]
) -> T:
    """What `compile` makes of a function: a `kind`, which has `as_data` and `from_data`.

    Most of the time of a build goes on passes, schedules and lowering, which this entry spares.
    A function that cannot be keyed is compiled each time, and only its machine code is cached.
    """
    key = _key(kind, function, cpu, opt_level, log)
    if key and (data := cache.get(key)):
        found: T = kind.from_data(data, Kernel.from_data)
        return found
    made: Any = compile()
    # A log that a tuner is writing, or the compiler itself, may have changed during the build.
    if key and (log is None or key == _key(kind, function, cpu, opt_level, log)):
        is_region = isinstance(getattr(made, "run", made), Region)  # A machine caches its regions.
        if is_region and cache.source_is_as_imported():
            cache.put(key, made.as_data())
    return made


def _key(kind: Any, function: Function, cpu: Cpu, opt_level: int, log: Any) -> str | None:
    if not cache.is_on() or not isinstance(log, str | os.PathLike | None):
        return None
    if _has_users_ops(function) or (digest := digest_of(function)) is None:
        return None
    try:
        records = b"" if log is None else Path(log).read_bytes()
    except (OSError, ValueError):
        return None
    # Constants are folded on this CPU, whatever the target is.
    return cache.key_of(kind.__name__, digest, repr((cpu, parse_target(), opt_level, records)))


def machine_as_data(machine: Any) -> dict[str, Any]:
    """A module with control flow is stored as its text, and the code of each region by its hash."""
    from tedsl.graph.text.parser import parse

    text = str(machine.mod)
    if _has_users_ops(*machine.mod.functions.values()):
        try:
            problem = None if parse(text) == machine.mod else "an operator has since been replaced"
        except TedslError as error:
            problem = str(error)
        if problem:
            raise FileError(
                f"a graph with control flow is saved as text, which does not read back: {problem}"
            )
    pairs = zip(machine.regions, machine.compiled, strict=True)
    regions = [[digest_of(region), code.as_data()] for region, code in pairs]
    return {"text": text.encode(), "opt_level": machine.opt_level, "regions": regions}


def machine_from_data(data: dict[str, Any], make_kernel: KernelMaker, target: str) -> Any:
    """Another release may cut a module into other regions. Those are compiled here."""
    from tedsl.graph.regions import cached_region
    from tedsl.graph.text.parser import parse
    from tedsl.graph.vm import VirtualMachine

    saved, opt_level = dict(data["regions"]), data["opt_level"]

    def code_of(region: Function) -> Region:
        if (digest := digest_of(region)) and digest in saved:
            return Region.from_data(saved[digest], make_kernel)
        return cached_region(region, target, opt_level)

    return VirtualMachine(parse(data["text"].decode()), target, opt_level, compile=code_of)
