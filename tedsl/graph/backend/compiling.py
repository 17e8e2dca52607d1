"""Compiling fused groups: each one alone, through the cache, and several side by side.

A group is keyed on its traced computation, so one that is found is neither scheduled nor lowered,
and a user's operator needs no special care.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from schedules import records
from tedsl import lowering
from tedsl.driver import cache, compile_callee, compile_program
from tedsl.driver.processes import run_all
from tedsl.graph.backend.groups import Group
from tedsl.graph.backend.progress import Progress
from tedsl.ir import Program
from tedsl.ir.serialize import to_json
from tedsl.lang import Tensor, Value
from tedsl.lang.serialize import fingerprint
from tedsl.schedule import Schedule
from tedsl.schedule.record import to_data
from tedsl.target import Target

Arguments = Sequence[Tensor | Value]
Compiled = dict[str, Any]
"""A kernel's data or, for a group that a program can invoke, its `program` and `callee`."""


@dataclass(frozen=True)
class Options:
    """How to build a graph."""

    target: Target
    opt_level: int = 3
    log: records.Log | str | None = None
    groups: dict[Program, Group] | None = None
    """If it is given, it gains the group behind each program that the executable invokes."""
    compiled: dict[str, Compiled] = field(default_factory=dict, compare=False, repr=False)
    """The groups that have been compiled with these options, by key."""


def compile_groups(
    inputs: Mapping[Group, Arguments], options: Options, progress: Progress
) -> dict[Group, Compiled]:
    """The code of each group, as a function of its `inputs` and then its outputs."""
    keys: dict[Group, str | Group] = {}
    found: dict[str | Group, Compiled] = {}
    tasks = {}
    # The slowest go first, so that no core is left waiting for one at the end.
    for group in sorted(inputs, key=lambda group: -group.pattern.kind):
        args = [*inputs[group], *group.outputs]
        tuned = records.tuned(group.outputs, options.log, options.target)
        key = _key(group, args, tuned, options.target)
        keys[group] = key or group
        if key in found or key in tasks:
            continue
        if key and (compiled := options.compiled.get(key) or (cache.is_on() and cache.get(key))):
            found[key] = compiled
        else:
            tasks[keys[group]] = partial(_compiled, group, args, tuned, options.target)

    results = run_all(list(tasks.values()), partial(progress.show, "compiling", len(tasks)))
    made = dict(zip(tasks, results, strict=True))
    keyed = {name: compiled for name, compiled in made.items() if isinstance(name, str)}
    options.compiled.update(keyed)
    if keyed and cache.is_on() and cache.source_is_as_imported():
        for name, compiled in keyed.items():
            cache.put(name, compiled)
    found |= made
    return {group: found[keys[group]] for group in inputs}


def _key(group: Group, args: Arguments, tuned: Schedule | None, target: Target) -> str | None:
    steps = None if tuned is None else repr(to_data(tuned))
    digest = fingerprint(args, group.label, group.runs_once, group.is_dynamic, steps, target)
    return digest and cache.key_of("group", digest)


def _compiled(group: Group, args: Arguments, tuned: Schedule | None, target: Target) -> Compiled:
    schedule = tuned or group.default_schedule(target)
    program = lowering.finalize(lowering.lower(schedule, args, group.label, target))
    if group.is_dynamic:
        return compile_program(program, target).as_data()
    return {"program": to_json(program), "callee": compile_callee(program, target)}
