"""`tedsl.load`. The compiler is imported only if something has to be built again."""

import os
from functools import partial
from typing import Any

from tedsl.constants import constants_in
from tedsl.errors import FileError
from tedsl.runtime import Kernel, archive
from tedsl.runtime.kernel import runs_here
from tedsl.runtime.stored import kernel_from_data
from tedsl.runtime.variants import Aliases


def load(source: str | os.PathLike[str] | bytes, target: str | None = None) -> Any:
    """The kernel or graph that `.save` wrote, given the file's path or its contents.

    Machine code that this CPU or this release cannot run is compiled again, from the loops that
    were saved with it. So is all of it, if a `target` is given. The file holds code that will be
    run, so load only what you trust.
    """
    data = archive.read(source)
    match data.get("kind"):
        case "kernel":
            return _kernel(data, target)
        case "graph":
            from tedsl.graph.runtime.executable import Executable

            return Executable.from_data(data, partial(_kernel, target=target), target or "llvm")
    raise FileError("this archive holds neither a kernel nor a graph")


# Pickles name this function, and so must find it in every later release.
load.__module__ = "tedsl"


def _in_place(data: dict[str, Any], aliases: Aliases) -> tuple[Kernel, Aliases] | None:
    from tedsl.driver import stored_in_place

    return stored_in_place(data, aliases)


def _kernel(data: dict[str, Any], target: str | None) -> Kernel:
    if data["program"] is None or (target is None and runs_here(data)):
        return kernel_from_data(data, partial(_in_place, data))
    from tedsl.driver import compile_program
    from tedsl.ir.serialize import from_json
    from tedsl.target import parse_target

    own, objects = "llvm", [data["code"], *(code for code, _ in data.get("linked", ()))]
    if device := data.get("device"):
        own, objects = f"cuda -arch={device['architecture']}", [device["constants"]]
    machine = parse_target(target or own, data["signature"].get("arithmetic", ()))
    constants = constants_in(*objects)
    return compile_program(from_json(data["program"], constants), machine)
