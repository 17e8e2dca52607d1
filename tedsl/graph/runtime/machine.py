"""Running a module that has control flow or data types."""

from collections.abc import Callable
from types import GeneratorType
from typing import Any

from tedsl.errors import DTypeError
from tedsl.graph.backend.regions import cached_region
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.equality import structural_equal
from tedsl.graph.ir.expr import Function, is_op_call
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import FuncType, walk_type
from tedsl.graph.passes.fuse import open_groups
from tedsl.graph.runtime.boundary import Intake, handed_out
from tedsl.graph.runtime.emit import translate
from tedsl.graph.runtime.plan import plan
from tedsl.graph.typing.infer import infer_type

MOST_WAITING_CALLS = 2_000_000


class VirtualMachine:
    """A callable for the main function of a module, on values by position. It keeps no state.

    `regions` are the distinct straight-line functions that main reaches, and `compiled` is the code
    of each. `source` is the Python that calls them.
    """

    def __init__(
        self,
        mod: Module,
        target: Any = "llvm",
        opt_level: int = 3,
        log: Any = None,
        compile: Callable[[Function], Callable[..., Any]] | None = None,
    ) -> None:
        """`compile`, if given, is called on each region in place of `cached_region`."""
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
        self.compiled: list[Callable[..., Any]] = []
        alike: dict[Any, list[int]] = {}

        def code_of(region: Function) -> Callable[..., Any]:
            operators = tuple(node.op for node in post_order(region) if is_op_call(node))  # type: ignore[attr-defined]
            numbers = alike.setdefault(tuple(op.name for op in operators), [])
            for number in numbers:
                if structural_equal(self.regions[number], region):
                    return self.compiled[number]
            numbers.append(len(self.regions))
            self.regions.append(region)
            self.compiled.append(
                compile(region) if compile else cached_region(region, target, opt_level, log)
            )
            return self.compiled[-1]

        self.source, self._main = translate(plan(self.mod), code_of)

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._types):
            raise DTypeError(f"main takes {len(self._types)} arguments, but got {len(args)}")
        intake = Intake()
        result = finish(self._main(*intake.values(args, self._types, self._names)))
        return handed_out(result, intake.borrowed)


def finish(value: Any) -> Any:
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
