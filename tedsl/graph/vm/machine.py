"""Running a module that has control flow or data types."""

from collections.abc import Callable, Hashable
from types import GeneratorType
from typing import Any

from tedsl.errors import DTypeError, FileError, TedslError
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import Function
from tedsl.graph.ir.fingerprint import Fingerprinter, digest_of
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.types import FuncType, walk_type
from tedsl.graph.ops.registry import has_users_ops
from tedsl.graph.passes.fuse import open_groups
from tedsl.graph.runtime.region import Region
from tedsl.graph.text.parser import parse
from tedsl.graph.typing.infer import infer_type
from tedsl.graph.vm.boundary import ValueChecker, handed_out
from tedsl.graph.vm.emit import translate
from tedsl.graph.vm.plan import plan

MOST_WAITING_CALLS = 2_000_000


class VirtualMachine:
    """A callable for the main function of a module, on values by position. It keeps no state.

    `regions` are the distinct straight-line functions that main reaches, and `compiled` is the code
    of each. `source` is the Python that calls them.
    """

    def __init__(
        self, mod: Module, compile: Callable[[Function], Region], opt_level: int = 3
    ) -> None:
        """`compile` gives the code of a region, at `opt_level`."""
        self.mod = infer_type(mod.reachable()).map_functions(
            lambda f: f.with_body(open_groups(f.body))
        )
        main, self.opt_level = self.mod["main"], opt_level
        self._types = [param.type_annotation for param in main.params]
        self._names = [param.name for param in main.params]
        for part in walk_type(*self._types, main.ret_type):
            if isinstance(part, FuncType):
                raise GraphError(f"main cannot take or return a function, such as {part}")
        self.regions: list[Function] = []
        self.compiled: list[Region] = []
        known: dict[Hashable, Region] = {}

        def code_of(region: Function) -> Region:
            described = Fingerprinter()
            key = described.expr(region), *described.operators
            if key not in known:
                known[key] = compile(region)
                self.regions.append(region)
                self.compiled.append(known[key])
            return known[key]

        self.source, self._main = translate(plan(self.mod), code_of)

    def __call__(self, *args: object) -> Any:
        if len(args) != len(self._types):
            raise DTypeError(f"main takes {len(self._types)} arguments, but got {len(args)}")
        checker = ValueChecker()
        result = finish(self._main(*checker.values(args, self._types, self._names)))
        return handed_out(result, checker.borrowed)

    def as_data(self) -> dict[str, Any]:
        """The module as text, and the code of each region by its hash."""
        text = str(self.mod)
        if has_users_ops(*self.mod.functions.values()):
            try:
                problem = None if parse(text) == self.mod else "an operator has since been replaced"
            except TedslError as error:
                problem = str(error)
            if problem:
                raise FileError(
                    "a graph with control flow is saved as text, which does not read back: "
                    + problem
                )
        pairs = zip(self.regions, self.compiled, strict=True)
        regions = [[digest_of(region), code.as_data()] for region, code in pairs]
        return {"text": text.encode(), "opt_level": self.opt_level, "regions": regions}


def finish(value: object) -> Any:
    """The result of a call, which may have given a generator instead; see `emit`."""
    waiting: list[Any] = []
    while True:
        if type(value) is GeneratorType:
            waiting.append(value)
            value = None
            if len(waiting) > MOST_WAITING_CALLS:
                raise GraphError(
                    f"recursion is more than {MOST_WAITING_CALLS:,} calls deep; does it ever end? "
                    "Tail calls have no such limit"
                )
        elif not waiting:
            return value
        try:
            value = waiting[-1].send(value)
        except StopIteration as finished:
            waiting.pop()
            value = finished.value
