"""TVM's schedules.

TVM judges a schedule only when it is lowered, so a script may pass through states that are not
legal, as by attaching a producer before its other readers. Here each step is proved when it is
taken. So the steps that make no loop or stage are put off, and taken last, in an order that works.
"""

from collections.abc import Callable
from typing import Any

from tedsl import ir, te
from tedsl.compat.missing import lacking
from tedsl.compat.values import Expr, Tensor, adapted, as_expr, unwrap, wrap
from tedsl.errors import DTypeError, ScheduleError

_HINTS = ("auto_unroll_max_step", "unroll_explicit", "parallel_launch_point", "loop_partition_hint")
_VIRTUAL = ("vthread", "vthread.x", "vthread.y", "vthread.z", "cthread")
_KEYWORDS = {"parent": "axis", "x_parent": "x", "y_parent": "y"}


def _at_once(method: str) -> Callable[..., Any]:
    def step(self: Any, *args: Any, **named: Any) -> Any:
        named = {_KEYWORDS.get(key, key): value for key, value in named.items()}
        return adapted(getattr(self.native, method))(*args, **named)

    return step


class ThreadAxis:
    """Its extent is that of the loops that are bound to it."""

    def __init__(self, dom: Any = None, tag: str = "", name: str = "") -> None:
        self.thread_tag = dom if isinstance(dom, str) else tag
        if self.thread_tag not in _VIRTUAL:
            te.thread_axis(self.thread_tag)
        self.var = Expr(te.var(self.thread_tag))

    def __repr__(self) -> str:
        return self.thread_tag


class Schedule:
    cache_read, cache_write, rfactor = map(_at_once, ["cache_read", "cache_write", "rfactor"])
    outputs = property(lambda self: wrap(self.native.outputs))
    __getattr__ = lacking("Schedule", "tedsl.te.Schedule")

    def __init__(self, native: te.Schedule) -> None:
        self.native = native
        self.put_off: dict[Any, dict[Any, tuple[Any, ...]]] = {}
        """For each op, the last call that decided its place (None), or the kind of each loop."""

    def __getitem__(self, tensor: Any) -> "Stage":
        return Stage(self, self.native[unwrap(tensor)])

    @property
    def stages(self) -> list["Stage"]:
        return [Stage(self, stage) for stage in self.native.stages]

    def normalize(self) -> "Schedule":
        return self

    def copy(self) -> "Schedule":
        twin = Schedule(self.native.copy())
        twin.put_off = {op: dict(calls) for op, calls in self.put_off.items()}
        return twin

    def placement(self, argument: object) -> str | None:
        """The step that has taken a tensor away from the root, if any."""
        op = argument.native.op if isinstance(argument, Tensor) else None
        method: str | None = self.put_off.get(op, {}).get(None, [None])[0]
        return method

    def finished(self) -> te.Schedule:
        """Our own schedule, with every step taken."""
        s = self.native.copy()
        readers_first = [_op_of(stage) for stage in reversed(s.stages)]
        calls = [(op, *call) for op in readers_first for call in self.put_off.get(op, {}).values()]
        order = {"compute_inline": 0, "compute_at": 1}
        for op, method, *args in sorted(calls, key=lambda call: order.get(call[1], 2)):
            getattr(s[op], method)(*args)
        return s


def AutoInlineInjective(sch: Schedule) -> None:
    """Inline each stage that is no output, has no reduction, and has not been scheduled."""
    for stage in sch.stages:
        op = _op_of(stage.native)
        loops, axes = ([axis.raw for axis in each] for each in (stage.native.loops, op.axis))
        is_plain = op.definition.kind == "compute" and loops == axes and not sch.put_off[op]
        if is_plain and op not in sch.native.outputs:
            stage.compute_inline()


def _op_of(stage: te.Stage) -> Any:
    return stage.op.output(0).op


class Stage:
    split, fuse, reorder, tile = map(_at_once, ["split", "fuse", "reorder", "tile"])
    op = property(lambda self: wrap(self.native.op))
    leaf_iter_vars = property(lambda self: wrap(self.native.loops))
    __getattr__ = lacking("Stage", "tedsl.te.Stage")

    def __init__(self, schedule: Schedule, native: te.Stage) -> None:
        self.native, self._put_off = native, schedule.put_off.setdefault(_op_of(native), {})

    def __repr__(self) -> str:
        return repr(self.native)

    def compute_at(self, parent: "Stage", scope: Any) -> None:
        self._put_off[None] = "compute_at", parent.native, unwrap(scope)

    def compute_inline(self) -> None:
        self._put_off[None] = ("compute_inline",)

    def compute_root(self) -> None:
        self._put_off.pop(None, None)

    def _mark(self, kind: str, var: Any, *args: str) -> None:
        axis = unwrap(var)
        self._put_off[getattr(axis, "raw", kind)] = kind, axis, *args

    def unroll(self, var: Any) -> None:
        self._mark("unroll", var)

    def vectorize(self, var: Any) -> None:
        self._mark("vectorize", var)

    def parallel(self, var: Any) -> None:
        self._mark("parallel", var)

    def prefetch(self, tensor: Any, var: Any, offset: int) -> None:
        self._put_off[object()] = "prefetch", *unwrap([tensor, var, offset])

    def storage_align(self, axis: Any, factor: int, offset: int) -> None:
        self._put_off[object()] = "storage_align", *unwrap([axis, factor, offset])

    def bind(self, ivar: Any, thread_ivar: ThreadAxis) -> None:
        """A virtual thread stays a loop inside each real one."""
        if not isinstance(thread_ivar, ThreadAxis):
            raise DTypeError(f"bind takes a te.thread_axis, but got {thread_ivar!r}")
        if thread_ivar.thread_tag not in _VIRTUAL:
            self._mark("bind", ivar, thread_ivar.thread_tag)

    def set_scope(self, scope: str) -> None:
        self._put_off["scope"] = "set_scope", scope

    def set_store_predicate(self, predicate: Expr) -> None:
        """Of the threads that share a reduction, only the first stores it anyway."""
        match as_expr(predicate).native.raw:
            case ir.Compare("eq", ir.Var(name), ir.Const(0)) if name.startswith("threadIdx."):
                return
        raise ScheduleError("the only store predicate is that a thread axis equals 0")

    def double_buffer(self) -> None:
        """A hint that cannot change the result, and is ignored."""

    def pragma(self, var: Any, pragma_type: str, pragma_value: Any = None) -> None:
        """Hints that cannot change the result are ignored."""
        if pragma_type not in _HINTS:
            raise ScheduleError(f"the pragma {pragma_type!r} is not supported; leave it out")
