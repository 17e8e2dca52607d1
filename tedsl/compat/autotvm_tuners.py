"""AutoTVM's tasks and tuners. Trials are run, checked and logged as those of `tedsl.tune` are."""

import itertools
import logging
import math
import os
import random
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from schedules.records import Log, Record, cpu_key, key_for
from tedsl import lang
from tedsl.compat.autotvm_space import Config, ConfigSpace
from tedsl.compat.target import Target
from tedsl.errors import ScheduleError
from tedsl.runtime import get_num_threads
from tedsl.schedule.record import to_data
from tedsl.target import Target as Machine
from tedsl.target import parse_target
from tedsl.tools.agreement import arrays_in
from tedsl.tuning import trials
from tedsl.tuning.problem import Problem, sample

configured = ContextVar[Config | None]("config", default=None)
_logger = logging.getLogger("autotvm")
_RANDOM_STARTS = 8


def instantiate(function: Callable[..., Any], args: Sequence[Any], config: Config) -> Any:
    token = configured.set(config)
    try:
        return function(*args)
    finally:
        configured.reset(token)


def label(workload: tuple[Any, ...], target: Target) -> str:
    """What a log's records of a template's name and arguments are found by."""
    return f"{workload!r} on {target.kind.name}"


class Task:
    """A template with its arguments."""

    def __init__(self, name: str, func: Callable[..., Any], args: Sequence[Any], target: Target):
        self.name, self.func, self.args, self.target = name, func, tuple(args), target
        self.workload = (name, *self.args)
        with target:
            instantiate(func, self.args, first := Config({}))
        self.config_space, self.flop = ConfigSpace(first.space_map), first.flop

    def instantiate(self, config: Config) -> Any:
        return instantiate(self.func, self.args, Config(config.wanted))

    def __repr__(self) -> str:
        return f"Task(func_name={self.name}, args={self.args})"


class MeasureInput(NamedTuple):
    target: Target
    task: Task
    config: Config


@dataclass(frozen=True)
class MeasureResult:
    record: Record
    error_no = property(lambda self: int(self.record.error is not None))
    costs = property(lambda self: (self.record.error or self.record.seconds,))


Callback = Callable[["Tuner", list[MeasureInput], list[MeasureResult]], object]


@dataclass
class _Trials:
    """Runs configurations. A knob may change the formulas, so answers are kept by computation."""

    task: Task
    timeout: float
    problems: dict[str, tuple[str, bytes]] = field(default_factory=dict)

    @property
    def target(self) -> Machine:
        return parse_target(str(self.task.target))

    def _problem(self, outputs: list[lang.Tensor], key: str) -> tuple[str, bytes]:
        if key not in self.problems:
            inputs = [
                op.buffers[0]
                for op in lang.producers_first([x.op for x in outputs])
                if not op.definition
            ]
            results = [tensor.buffer for tensor in outputs]
            values = [sample(buffer, {}) for buffer in inputs]
            problem = Problem(
                self.task.name, results, [*inputs, *results], values, target=self.target
            )
            problem.expected = arrays_in(problem.kernel(None)(*values))
            self.problems[key] = uuid.uuid4().hex, problem.packed()
        return self.problems[key]

    def run(self, config: Config, to_beat: float) -> Record:
        key, steps, threads = "", [], get_num_threads()
        try:
            with self.task.target:
                s = self.task.instantiate(config)[0].finished()
        except ScheduleError as error:
            outcome = trials.Outcome(error=f"refused: {error}")
        else:
            outputs = [buffer.tensor for op in s.outputs for buffer in op.buffers]
            key, steps = key_for(outputs, self.target), to_data(s)
            name, packed = self._problem(outputs, key)
            outcome = trials.run(trials.Job(0, name, steps, threads, self.timeout, to_beat, packed))
        where = "trial", label(self.task.workload, self.task.target), key, cpu_key(), threads
        return Record(*where, outcome.seconds, outcome.error, config.choices, steps)


class Tuner:
    """Tries configurations in the order of `indices`, each at most once."""

    def __init__(self, task: Task, *args: object, **options: object) -> None:
        self.task, self.space = task, task.config_space
        self.best_config: Config | None = None
        self.best_flops = 0.0
        self.times: dict[int, float] = {}
        """For each index that has been tried, its seconds. Those that failed take forever."""

    def indices(self) -> Iterator[int]:
        return iter(range(self.space.range_length))

    def has_next(self) -> bool:
        return len(self.times) < self.space.range_length

    def tune(
        self,
        n_trial: int,
        measure_option: dict[str, Any],
        early_stopping: int | None = None,
        callbacks: Sequence[Callback] = (),
        si_prefix: str = "G",
    ) -> None:
        runner, since_best = _Trials(self.task, measure_option["timeout"]), 0
        untried = (index for index in self.indices() if index not in self.times)
        try:
            for index in itertools.islice(
                untried, min(n_trial, self.space.range_length - len(self.times))
            ):
                config, best = self.space.get(index), min(self.times.values(), default=math.inf)
                record = runner.run(config, min(best, runner.timeout))
                seconds = self.times[index] = record.seconds or math.inf
                since_best = 0 if seconds < best else since_best + 1
                if seconds < best:
                    self.best_config, self.best_flops = config, self.task.flop / seconds
                _logger.debug("No: %d\t%s\t%s", len(self.times), record.error or seconds, config)
                for callback in callbacks:
                    callback(
                        self,
                        [MeasureInput(self.task.target, self.task, config)],
                        [MeasureResult(record)],
                    )
                if since_best >= (early_stopping or math.inf):
                    break
        finally:
            trials.close_children()


class RandomTuner(Tuner):
    def indices(self) -> Iterator[int]:
        while True:
            yield random.randrange(self.space.range_length)


class GATuner(RandomTuner):
    """After a few random ones, it changes one knob of one of the fastest."""

    def indices(self) -> Iterator[int]:
        dims = self.space.dims
        for anywhere in super().indices():
            ranking = sorted(self.times, key=self.times.__getitem__)
            if len(ranking) < _RANDOM_STARTS or random.random() < 0.1:
                yield anywhere
                continue
            parent = ranking[int(random.expovariate(0.4)) % len(ranking)]
            knob = random.randrange(len(dims))
            step = math.prod(dims[:knob])
            yield parent + (random.randrange(dims[knob]) - parent // step % dims[knob]) * step


def log_to_file(file_out: str | os.PathLike[str], protocol: str = "json") -> Callback:
    """It writes a tuning log of tedsl's."""
    (log := Log(file_out)).append()
    return lambda tuner, inputs, results: log.append(*(result.record for result in results))


def progress_bar(total: int, prefix: str = "", si_prefix: str = "G") -> Callback:
    def show(tuner: Tuner, *batch: object) -> None:
        done, best = len(tuner.times), min(tuner.times.values()) * 1e3
        print(
            f"\r{prefix} Best: {best:.4g} ms | Progress: ({done}/{total})",
            end="\n" * (done >= total),
        )

    return show
