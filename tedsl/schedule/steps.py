"""What makes a method a step: it is proved, or undone and refused; and it is recorded."""

import inspect
from collections.abc import Callable
from functools import wraps
from itertools import filterfalse
from typing import Any, TypeVar, cast

from tedsl.lang import Axis, Operation
from tedsl.schedule.binding import check_bindings
from tedsl.schedule.fusion import check_groups, follow_leaders, in_run_order
from tedsl.schedule.history import Step
from tedsl.schedule.legality import check_order
from tedsl.schedule.loops import rectangular_ranges
from tedsl.schedule.placement import check_placement
from tedsl.schedule.recurrences import with_reduction_loops
from tedsl.schedule.reshape_loops import check_extents
from tedsl.schedule.state import ROOT, RefusalError, State
from tedsl.schedule.tensorizing import check_tensorized

F = TypeVar("F", bound=Callable[..., Any])


def step(asked: str) -> Callable[[F], F]:
    """Decorate a primitive. `asked` says what it does, with its arguments' names in braces."""

    def decorate(method: F) -> F:
        signature = inspect.signature(method)

        @wraps(method)
        def checked(self: Any, *args: Any, **kwargs: Any) -> Any:
            schedule = getattr(self, "_schedule", self)
            if schedule._in_step:
                return method(self, *args, **kwargs)
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            op, arguments = getattr(self, "_op", None), list(bound.args[1:])
            before, schedule._in_step = schedule._state, True
            try:
                subject, owner = schedule._parties(method.__name__, op, arguments)
                loops = before.stages[owner].loops if owner in before.stages else ()
                named = [x.span.var for x in arguments if isinstance(x, Axis)]
                if named and owner in before.stages:
                    schedule._state = with_reduction_loops(before, before.stages[owner], named)
                result = method(self, *args, **kwargs)
                schedule._state = _inherited(before, schedule._state, subject)
                verify(before, schedule._state)
            except BaseException as error:
                schedule._state = before
                if isinstance(error, RefusalError):
                    names = {key: _name(value) for key, value in bound.arguments.items()}
                    raise error.for_step(asked.format_map(names)) from None
                raise
            finally:
                schedule._in_step = False
            while arguments and arguments[-1] is None:
                arguments.pop()
            redefined = None if op else _redefined(subject, before, schedule._state)
            added = tuple(filterfalse(before.stages.__contains__, schedule._state.stages))
            call = method.__name__, op, tuple(arguments), result
            schedule._steps.append(Step(*call, subject, owner, redefined, loops, added))
            return result

        checked.__dict__["is_step"] = True
        return cast(F, checked)

    return decorate


def _inherited(before: State, after: State, subject: Operation) -> State:
    """Pass a stage's `sum_in_blocks` on to the stages made from it, and its loops to followers."""
    old = before.stages.get(subject)
    if old and old.block_terms:
        for op in after.stages.keys() - before.stages.keys():
            after = after.with_stage(after.stages[op].but(block_terms=old.block_terms))
    return follow_leaders(after, before)


def _redefined(op: Operation, before: State, after: State) -> Operation | None:
    old, new = before.stages.get(op), after.stages.get(op)
    if old and new and [span.var for span in old.spans] != [span.var for span in new.spans]:
        return op.redefined(new.definition)
    return None


def _name(value: Any) -> str:
    if isinstance(value, tuple | list):
        return ", ".join(map(_name, value))
    return value if isinstance(value, str) else getattr(value, "name", None) or repr(value)


def verify(before: State, after: State) -> None:
    """Prove again whatever a change of state could have undone."""
    changed = [s for op, s in after.stages.items() if s is not before.stages.get(op)]
    suspects = {stage.op for stage in changed}
    for stage in changed:
        old = before.stages.get(stage.op)
        if stage.reduce:
            rectangular_ranges(stage)
        check_extents(after, stage)
        check_bindings(after, old, stage)
        if old is None or (old.loops, old.kinds) != (stage.loops, stage.kinds):
            check_order(after, stage)
        if old is None or (old.definition, old.inlined) != (stage.definition, stage.inlined):
            suspects.update(after.stages)
        elif old.compute_at != stage.compute_at or old.loops != stage.loops:
            # What reads from inside this stage's loops moves with it.
            suspects.update(site.op for site in before.path(before.site(old)) if site.op)
    if before.groups or after.groups:
        check_groups(after)
        after = in_run_order(after)
        suspects.update(after.stages)
    for stage in after.stages.values():
        if stage.tensorized:
            check_tensorized(after, stage, stage.op in suspects)
    # Readers go first: only once a site is seen to lie in a later stage is its path sure to end.
    placed = [s for s in after.stages.values() if s.compute_at.op or s.compute_with or s.scan]
    for stage in reversed(placed):
        if not suspects.isdisjoint([stage.op, after.site(stage).op, (stage.store_at or ROOT).op]):
            check_placement(after, stage)
