"""`tvm.driver`: lowering and building."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import tedsl
from tedsl import lang, te
from tedsl.compat.built import Module
from tedsl.compat.missing import lacking
from tedsl.compat.schedule import Schedule
from tedsl.compat.target import Target
from tedsl.compat.values import Expr, Tensor, parameters_for
from tedsl.errors import ArgumentError, DTypeError

_Argument = Tensor | Expr


@dataclass(repr=False)
class Lowered:
    """A schedule as it was when lowered. It prints as loops, and can be built."""

    source: Schedule
    arguments: Sequence[_Argument]
    name: str
    others: list["Lowered"] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.schedule: te.Schedule = self.source.finished()

    @property
    def args(self) -> list[lang.Tensor | lang.Value]:
        """What the loops are shown with: a script need not list all, and may list too many."""
        stored = [arg for arg in self.arguments if not self.source.placement(arg)]
        listed = [param for arg in stored for param in parameters_for(arg)]
        given = {param.buffer for param in listed if isinstance(param, lang.Tensor)}
        outputs = self.schedule.outputs
        needed = [op for op in lang.producers_first(outputs) if op in outputs or not op.definition]
        return [*listed, *(b.tensor for op in needed for b in op.buffers if b not in given)]

    def built(self, target: str) -> Module:
        """As in TVM, an attached argument is filled in, and an inlined one is left alone."""
        source, unused, params = self.source.copy(), [], []
        for n, arg in enumerate(self.arguments):
            if (placement := source.placement(arg)) == "compute_inline":
                unused.append(n)
                continue
            if placement:
                source[arg].compute_root()
            params += parameters_for(arg)
        is_same = source.put_off == self.source.put_off
        s = self.schedule if is_same else source.finished()
        return Module(tedsl.build(s, params, target, self.name), unused)

    def update(self, other: "Lowered") -> None:
        self.others += [other, *other.others]

    def __getitem__(self, name: str) -> "Lowered":
        for each in (self, *self.others):
            if each.name == name:
                return each
        raise ArgumentError(f"this module has no function {name!r}")

    def script(self) -> str:
        functions = (self, *self.others)
        return "\n\n".join(str(tedsl.lower(x.schedule, x.args, x.name)) for x in functions)

    def show(self) -> None:
        print(self)

    __repr__ = astext = script


def lower(
    sch: Schedule,
    args: Sequence[_Argument],
    name: str = "main",
    binds: object = None,
    simple_mode: bool = False,
) -> Lowered:
    if not isinstance(sch, Schedule) or not isinstance(args, tuple | list):
        raise DTypeError("expected a schedule from tedsl.compat's te, and a list of arguments")
    if binds:
        raise ArgumentError("binds is not supported: a kernel takes strided arrays as they are")
    return Lowered(sch.copy(), list(args), name)


def build(
    inputs: Schedule | Lowered | Sequence[Lowered] | Mapping[str | Target, Lowered],
    args: Sequence[_Argument] | None = None,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    runtime: object = None,
    name: str = "default_function",
    binds: object = None,
) -> Module:
    """A module of one schedule, or of lowered ones: in a list, or in a dict by target."""
    name = runtime if isinstance(runtime, str) else name  # The fifth argument of early versions.
    jobs: list[tuple[str | Target | None, Lowered]]
    if isinstance(inputs, Mapping):
        jobs = list(inputs.items())
    elif isinstance(inputs, Lowered | tuple | list):
        jobs = [(target, each) for each in ([inputs] if isinstance(inputs, Lowered) else inputs)]
    else:
        jobs = [(target, lower(inputs, args, name, binds))]  # type: ignore[arg-type]
    if not jobs or not all(isinstance(lowered, Lowered) for _, lowered in jobs):
        raise DTypeError("to build several functions, give each to tvm.lower first")
    jobs = [(where, each) for where, lowered in jobs for each in (lowered, *lowered.others)]
    if len({each.name for _, each in jobs}) < len(jobs):
        raise ArgumentError("two functions have one name; give each its own with lower(name=...)")
    first, *others = (each.built(str(Target(where))) for where, each in jobs)
    return Module(first.kernel, first.unused, others)


__getattr__ = lacking("driver", "tedsl.build and tedsl.lower")
__all__ = ["build", "lower"]
