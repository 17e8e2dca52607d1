"""`tvm.autotvm`: templates with knobs, tuned on this machine."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Any

from schedules.records import Log, Record, cpu_key
from tedsl.compat import autotvm_space, autotvm_tuners
from tedsl.compat.autotvm_space import Config
from tedsl.compat.autotvm_tuners import (
    MeasureInput,
    MeasureResult,
    Task,
    configured,
    instantiate,
    label,
)
from tedsl.compat.missing import lacking
from tedsl.compat.modules import submodule
from tedsl.compat.target import Target
from tedsl.errors import ArgumentError, FileError

_Path = str | os.PathLike[str]
_templates: dict[str, Callable[..., Any]] = {}
_chooser = ContextVar[Callable[[str], Mapping[str, str] | None] | None]("chooser", default=None)
"""From a workload's label to the choices for it."""


def template(task_name: Any, func: Callable[..., Any] | None = None) -> Any:
    """A decorator. A call of the template gets the best configuration, or each knob's first."""
    if callable(task_name):  # The earliest versions take no name.
        task_name, func = task_name.__name__, task_name
    if func is None:
        return lambda func: template(task_name, func)
    _templates[task_name] = func

    @wraps(func)
    def call(*args: Any, **named: Any) -> Any:
        args, choose = signature(func).bind(*args, **named).args, _chooser.get()
        return instantiate(
            func, args, Config(choose(label((task_name, *args), Target(None))) if choose else None)
        )

    vars(call)["task_name"] = task_name
    return call


def get_config() -> Config:
    """Outside a template, each knob takes its first option."""
    return configured.get() or Config()


def _create(task_name: Any, args: Sequence[Any], target: Any, target_host: Any = None) -> Task:
    name = getattr(task_name, "task_name", task_name)
    if name not in _templates:
        raise ArgumentError(f"no template is named {name!r}; decorate one with autotvm.template")
    return Task(name, _templates[name], args, Target(target))


@contextmanager
def _choosing(choose: Callable[[str], Mapping[str, str] | None]) -> Iterator[None]:
    token = _chooser.set(choose)
    try:
        yield
    finally:
        _chooser.reset(token)


def _fastest(paths: _Path | Iterable[_Path]) -> dict[str, Record]:
    """For each workload, its fastest trial on this model of CPU."""
    records = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if not os.path.exists(path):
            raise FileError(f"there is no tuning log {path}")
        records += [r for r in Log(path).records() if r.seconds and r.cpu == cpu_key()]
    return {r.name: r for r in sorted(records, key=lambda r: -(r.seconds or math.inf))}


def apply_history_best(records: _Path | Iterable[_Path]) -> Any:
    """In its `with` block, a template takes the fastest configuration that the logs have for it."""
    best = {name: record.choices for name, record in _fastest(records).items()}
    outer = _chooser.get() or (lambda workload: None)
    return _choosing(lambda workload: best.get(workload) or outer(workload))


def _pick_best(in_file: _Path, out_file: _Path) -> None:
    Log(out_file).append(*_fastest(in_file).values())


class LocalRunner:
    """Of its options only `timeout` matters: how often to repeat a call follows from its time."""

    def __init__(self, timeout: float = 10, *args: object, **options: object) -> None:
        self.timeout = timeout


LocalBuilder = LocalRunner


def measure_option(builder: LocalRunner | str, runner: LocalRunner | str) -> dict[str, Any]:
    return {"timeout": sum(getattr(each, "timeout", 10) for each in (builder, runner))}


def _module(path: str, /, **members: object) -> Any:
    return submodule(f"{__name__}.{path}", "tedsl.tune", **members)


_ENTITIES = [
    "ConfigSpace",
    "InstantiationError",
    "OtherOptionEntity",
    "ReorderEntity",
    "SplitEntity",
]
task = _module(
    "task",
    ApplyConfig=lambda config: _choosing(lambda workload: config.wanted),
    Task=Task,
    create=_create,
    get_config=get_config,
    space=_module("task.space", **{name: getattr(autotvm_space, name) for name in _ENTITIES}),
    template=template,
)
tuner = _module(
    "tuner",
    GATuner=autotvm_tuners.GATuner,
    GridSearchTuner=autotvm_tuners.Tuner,
    RandomTuner=autotvm_tuners.RandomTuner,
    XGBTuner=autotvm_tuners.GATuner,
)
callback = _module(
    "callback", log_to_file=autotvm_tuners.log_to_file, progress_bar=autotvm_tuners.progress_bar
)
record = _module("record", pick_best=_pick_best)

__getattr__ = lacking("autotvm", "tedsl.tune")
__all__ = ["LocalBuilder", "LocalRunner", "MeasureInput", "MeasureResult", "apply_history_best"]
__all__ += ["callback", "get_config", "measure_option", "record", "task", "template", "tuner"]
