"""A compiled kernel."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NoReturn, Self, SupportsBytes, TypeAlias

import llvmlite.binding as llvm
import numpy as np

from tedsl import host
from tedsl.constants import constants_in
from tedsl.errors import ArgumentError, FileError, TargetError
from tedsl.llvm.machine import target_machine
from tedsl.runtime import native, threads
from tedsl.runtime.archive import Storable
from tedsl.runtime.arguments import spell_shape
from tedsl.runtime.entry import make_function
from tedsl.runtime.signature import Param, Signature
from tedsl.runtime.variants import Aliases, Code, Codes

FORMAT = 2
"""The version of the signature and of the calling convention that it describes."""
_READABLE = (1, 2)  # Format 1 has no linked objects.

InPlace: TypeAlias = Callable[[Aliases], "tuple[Kernel, Aliases] | None"]
"""Compiles a kernel again for arguments that coincide, and tells for which of them it holds."""


class Kernel(Storable):
    """Machine code to call with all its arguments, or with the inputs alone.

    Either way it returns its output, or a tuple of them if there are several.
    """

    # As a slot, `__call__` holds each kernel's own built-in function, so no Python code runs.
    __slots__ = ("__call__", "__dict__", "__weakref__")
    __call__: Callable[..., Any]

    def __init__(
        self,
        code: bytes,
        signature: Mapping[str, Any],
        source: str,
        format: int = 1,
        recipe: SupportsBytes | None = None,
        linked: Sequence[tuple[bytes, bytes]] = (),
        in_place: InPlace | None = None,
    ) -> None:
        """Load an object file, given its signature as plain data and its optimised LLVM IR.

        `linked` has each further object file that it calls, with its LLVM IR in UTF-8. Without
        `in_place`, an output that is also an input is computed apart, and then copied.
        """
        if format not in _READABLE:
            raise FileError(
                f"this kernel has format {format}, and this release of tedsl reads format "
                f"{FORMAT}; build it again"
            )
        self.parts = code, signature, source, format
        """The arguments that make this kernel again, if nothing is linked to it."""
        self.linked = linked
        self.recipe = recipe
        """As bytes, the JSON of the program that it was compiled from."""
        self.signature = Signature.from_data(signature)
        if obstacle := _obstacle(self.signature):
            self.__call__ = partial(_refuse, f"{self.name} cannot run here: {obstacle}")
            return
        imports = {
            name: (threads.pool() if name == "tedsl_parallel" else native.services())[name]
            for name in self.signature.imports
        }
        objects = [code, *(callee for callee, _ in self.linked)]
        library = native.link(objects, ["tedsl_prepare", "tedsl_run"], imports)
        self._code = Code(self.signature, library, {})
        self.__call__ = self._function(Codes(self._code, in_place and partial(_variant, in_place)))

    def _function(self, codes: Codes) -> Callable[..., Any]:
        return make_function(codes)

    def resident(self, array: np.ndarray) -> object:
        """An input that never changes, in the form that costs a call least."""
        return array

    @property
    def name(self) -> str:
        return self.signature.name

    @property
    def constants(self) -> dict[str, memoryview]:
        """The contents of the large constants in its machine code, by digest."""
        return constants_in(self.parts[0], *(code for code, _ in self.linked))

    def get_source(self, format: str = "ll") -> str:
        """The optimised LLVM IR ("ll") or the assembly ("asm")."""
        if format not in ("ll", "asm"):
            raise ArgumentError(f'the formats of source are "ll" and "asm", but got {format!r}')
        source = self.parts[2]
        if format == "ll" and not self.linked:
            return source
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            for _, callee in self.linked:
                module.link_in(llvm.parse_assembly(callee.decode(), context))
            machine = target_machine(self.signature.triple)
            return str(module if format == "ll" else machine.emit_assembly(module))

    def export(self, path: str | os.PathLike[str], name: str | None = None) -> None:
        """Write an object file and a C header: `path` with the endings .o and .h.

        The C function is called `name`, by default "tedsl_" and then the kernel's name.
        """
        from tedsl.runtime.export import export

        if self.constants:
            raise ArgumentError(
                f"{self.name} holds a constant of over 4 KiB, and cannot be exported"
            )
        export(self.signature, self.get_source(), path, name)

    def as_data(self) -> dict[str, Any]:
        code, signature, source, format = self.parts
        return {
            "kind": "kernel",
            "format": format,
            "signature": signature,
            "code": code,
            "source": source.encode(),
            "program": self.recipe and bytes(self.recipe),
            "linked": self.linked,
        }

    @classmethod
    def from_data(cls, data: Mapping[str, Any], in_place: InPlace | None = None) -> Self:
        parts = data["code"], data["signature"], data["source"].decode(), data["format"]
        return cls(*parts, data["program"], data.get("linked", ()), in_place)

    def __repr__(self) -> str:
        def spell(params: Sequence[Param]) -> str:
            shapes = (spell_shape(self.signature, p) if p.is_array else "" for p in params)
            return ", ".join(f"{p.name}: {p.dtype}{s}" for p, s in zip(params, shapes, strict=True))

        inputs, outputs = spell(self.signature.inputs), spell(self.signature.outputs)
        return f"<Kernel {self.name}({inputs}) -> {outputs}>"


def runs_here(data: Mapping[str, Any]) -> bool:
    """Whether this release, on this CPU, can run the machine code in a kernel's data."""
    return data["format"] in _READABLE and not _obstacle(Signature.from_data(data["signature"]))


def _variant(in_place: InPlace, aliases: Aliases) -> Code | None:
    found = in_place(aliases)
    return found and found[0]._code._replace(aliases=found[1])


def _obstacle(signature: Signature) -> str | None:
    """Why this machine cannot run the code, if it cannot."""
    theirs, ours = llvm.get_triple_parts(signature.triple), llvm.get_triple_parts(host.triple())
    if (theirs.Arch, theirs.ObjectFormat) != (ours.Arch, ours.ObjectFormat):
        return f"it was built for {signature.triple}, and this machine is {host.triple()}"
    if missing := [feature for feature in signature.features if feature not in host.features()]:
        return f'this CPU lacks {", ".join(missing)}; build it with target="llvm"'
    return None


def _refuse(message: str, /, *args: object, **named: object) -> NoReturn:
    raise TargetError(message)
