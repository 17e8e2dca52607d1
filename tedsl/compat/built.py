"""What `tvm.build` gives."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any

from tedsl.compat import nd
from tedsl.compat.missing import lacking
from tedsl.compat.timing import Timing
from tedsl.errors import ArgumentError, DTypeError, FileError
from tedsl.loading import load
from tedsl.runtime import Kernel, archive
from tedsl.runtime.cuda.kernel import GpuKernel

_FORMAT = 1


class Module:
    """Built functions, of which a call runs the first. `kernel` is tedsl's own for that one."""

    imported_modules = property(lambda self: [self] * isinstance(self.kernel, GpuKernel))
    type_key = "llvm"
    entry_name = property(lambda self: self.kernel.name)
    entry_func = property(lambda self: self)
    others: Sequence["Module"] = ()
    unused: Collection[int] = ()
    __getattr__ = lacking("Module", "its attribute kernel")

    def __init__(
        self, kernel: Kernel, unused: Collection[int] = (), others: Sequence["Module"] = ()
    ) -> None:
        """`unused` are the positions of arguments that a call takes and the kernel does not."""
        self.kernel, self.unused, self.others = kernel, unused, others

    def _arguments(self, args: Sequence[object]) -> list[object]:
        """A `te.var` that is both a scalar and a size is two neighbouring parameters."""
        given = [nd.as_numpy(arg) for n, arg in enumerate(args) if n not in self.unused]
        params = self.kernel.signature.params
        for n, param in enumerate(params[1:], 1):
            before = params[n - 1]
            if (before.kind, param.kind, before.name) == ("scalar", "size", param.name):
                given[n:n] = given[n - 1 : n] if len(given) < len(params) else []
        if len(given) != len(params):
            names = ", ".join(dict.fromkeys(param.name for param in params))
            raise DTypeError(f"{self.entry_name} takes ({names}), but got {len(args)} arguments")
        return given

    def __call__(self, *args: object) -> None:
        self.kernel(*self._arguments(args))

    def __getitem__(self, name: str) -> "Module":
        functions = {each.entry_name: each for each in (self, *self.others)}
        if name not in functions:
            listed = ", ".join(map(repr, functions))
            raise ArgumentError(f"this module has the function {listed}, not {name!r}")
        return functions[name]

    get_function = __getitem__

    def time_evaluator(
        self,
        func_name: str,
        dev: nd.Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *,
        ctx: nd.Device | None = None,
    ) -> Callable[..., Timing]:
        function = self[func_name]

        def evaluate(*args: object) -> Timing:
            call = partial(function.kernel, *function._arguments(args))
            return Timing(call, number, repeat, min_repeat_ms, (dev or ctx or nd.cpu()).sync)

        return evaluate

    def get_source(self, fmt: str = "") -> str:
        form = "asm" if fmt == "s" else fmt or ("ptx" if self.imported_modules else "ll")
        return "\n".join(each.kernel.get_source(form) for each in (self, *self.others))

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """A file for `load_module`. It is no shared library; for C, see `kernel.export`."""
        if not self.others and not self.unused:
            self.kernel.save(file_name)
            return
        functions = [
            [b"".join(map(bytes, archive.packed(each.kernel.as_data()))), list(each.unused)]
            for each in (self, *self.others)
        ]
        content = {"kind": "functions", "format": _FORMAT, "functions": functions}
        archive.write_atomically(file_name, archive.packed(content))

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> "Module":
        if data["format"] != _FORMAT:
            raise FileError(f"this module has format {data['format']}; upgrade tedsl")
        first, *others = (cls(load(kernel), unused) for kernel, unused in data["functions"])
        return cls(first.kernel, first.unused, others)
