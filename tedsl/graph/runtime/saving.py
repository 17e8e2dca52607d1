"""A machine as the content of an archive."""

from typing import Any

from tedsl.errors import FileError, TedslError
from tedsl.graph.backend.caching import has_users_ops
from tedsl.graph.backend.regions import cached_region
from tedsl.graph.ir.expr import Function
from tedsl.graph.ir.identity import digest_of
from tedsl.graph.runtime.machine import VirtualMachine
from tedsl.graph.runtime.region import KernelMaker, Region
from tedsl.graph.text.parser import parse


def machine_as_data(machine: Any) -> dict[str, Any]:
    """A module with control flow is stored as its text, and the code of each region by its hash."""
    text = str(machine.mod)
    if has_users_ops(*machine.mod.functions.values()):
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


def machine_from_data(
    data: dict[str, Any], make_kernel: KernelMaker, target: str
) -> VirtualMachine:
    """Another release may cut a module into other regions. Those are compiled here."""
    saved, opt_level = dict(data["regions"]), data["opt_level"]

    def code_of(region: Function) -> Region:
        if (digest := digest_of(region)) and digest in saved:
            return Region.from_data(saved[digest], make_kernel)
        return cached_region(region, target, opt_level)

    return VirtualMachine(parse(data["text"].decode()), target, opt_level, compile=code_of)
