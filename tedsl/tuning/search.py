"""The search: change one of the fastest candidates so far, try it, log it, and go on."""

import json
import random
import time
import uuid
import warnings
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, wait
from dataclasses import dataclass, replace
from itertools import count

from schedules.records import Log, Record, cpu_key, key_for
from tedsl.errors import ScheduleError
from tedsl.runtime import Kernel, get_num_threads
from tedsl.tools import timing
from tedsl.tools.agreement import arrays_in, difference
from tedsl.tuning import trials
from tedsl.tuning.problem import Problem
from tedsl.tuning.spaces import Candidate, Neighbourhood, Template
from tedsl.tuning.summary import Tuning

_FINALISTS = 3
_MARGIN = 1.02  # A smaller gain over the default is noise.
_MOST_MISSES = 500  # So many proposals in a row that are old or illegal: there is none left.
_MOST_LOSSES = 8
_SLOW = 0.1  # Seconds. Such a call is timed only once.


@dataclass(frozen=True)
class Settings:
    log: Log
    executor: Executor | None
    timeout: float
    most_trials: int | None
    rng: random.Random
    report: Callable[[str], None]
    """Told how things stand, after each trial."""


def _identity(each: Candidate | Record) -> str:
    return json.dumps(each.steps)


class Search:
    def __init__(self, problem: Problem, space: Template | Neighbourhood, settings: Settings):
        self.problem, self.space, self.settings = problem, space, settings
        self.key, self.threads = key_for(problem.outputs, problem.target), get_num_threads()
        earlier = settings.log.records(self.key)
        settings.log.append()
        self.records = [r for r in earlier if r.kind == "trial" and r.threads == self.threads]
        self.resumed = len(self.records)
        # Another machine's trial says little about this one, unless workers like it take part.
        self._cpus = {cpu_key()}
        self._proposed: set[str] = set()
        self._workers: set[str] = set()
        self._numbers = count()

    def run(self, seconds: float) -> Kernel:
        """The best kernel, whose `tuning` tells how it was found."""
        start, problem = time.monotonic(), self.problem
        self._default = problem.kernel(self.space.default.steps)
        self._compiling = time.monotonic() - start
        problem.expected = arrays_in(self._default(*problem.inputs))
        self._default_seconds = self._once(self._default)
        # Unless it is slow, the default is the first trial, so that it is timed as its rivals are.
        if self._default_seconds > _SLOW and _identity(self.space.default) not in self._tried():
            self._note(self.space.default, trials.Outcome(self._default_seconds, cpu=cpu_key()))
        final = (_FINALISTS + 1) * (0.3 + self._compiling) + self._default_seconds
        try:
            self._explore(start + seconds - min(final, seconds / 4))
        finally:
            trials.close_children()
        return self._final()

    def _once(self, kernel: Kernel) -> float:
        call, start = self.problem.call_of(kernel), time.perf_counter()
        call()
        seconds = time.perf_counter() - start
        if seconds > _SLOW:
            return seconds
        return min(timing.time_block(call, timing.QUICK) for _ in range(timing.QUICK.rounds))

    def _tried(self) -> set[str]:
        return {_identity(record) for record in self.records if record.cpu in self._cpus}

    def _rankings(self) -> dict[str, list[Record]]:
        """For each model of CPU apart, the trials that worked, fastest first."""
        rankings = defaultdict(list)
        for record in sorted(self.records, key=lambda record: record.seconds or 0):
            if record.seconds is not None and record.cpu in self._cpus:
                rankings[record.cpu].append(record)
        return rankings

    def _record(self, kind: str, candidate: Candidate, outcome: trials.Outcome) -> Record:
        where = kind, self.problem.name, self.key, outcome.cpu, self.threads
        record = Record(*where, outcome.seconds, outcome.error, candidate.choices, candidate.steps)
        self.settings.log.append(record)
        return record

    def _note(self, candidate: Candidate, outcome: trials.Outcome) -> None:
        self.records.append(self._record("trial", candidate, outcome))
        self._cpus.add(outcome.cpu)
        here = self._rankings()[cpu_key()]
        gain = self._default_seconds / (here[0].seconds or 1) if here else 1
        self.settings.report(f"{self.problem.name}: {len(self.records)} trials, {gain:.2f}x")

    def _proposal(self, deadline: float) -> Candidate | None:
        rng, known = self.settings.rng, self._tried() | self._proposed
        if (first := _identity(self.space.default)) not in known:
            self._proposed.add(first)
            return self.space.default
        if len(self._proposed - {first}) == self.settings.most_trials:
            return None
        rankings = [
            [c for r in ranking if self.space.breeds_from(c := Candidate(r.steps, r.choices))]
            for ranking in self._rankings().values()
        ]
        for misses in range(_MOST_MISSES):
            if time.monotonic() >= deadline:
                break
            ranking = rng.choice([ranking for ranking in rankings if ranking] or [[]])
            parents = [ranking[int(rng.expovariate(0.4)) % len(ranking)] for _ in ranking[:2]]
            afresh = len(known) <= self.space.explores or rng.random() < 0.1 + misses / 100
            try:
                candidate = self.space.proposes([] if afresh else parents)
            except ScheduleError:
                continue
            if _identity(candidate) not in known:
                self._proposed.add(_identity(candidate))
                return candidate
        return None

    def _explore(self, deadline: float) -> None:
        """Keep the executor busy until the deadline. A trial whose worker is lost is forgotten."""
        settings, name, packed = self.settings, uuid.uuid4().hex, self.problem.packed()
        executor = settings.executor or trials.OneAtATime()
        running: dict[Future[trials.Outcome], tuple[Candidate, trials.Job]] = {}
        losses: list[BaseException] = []

        def submit(candidate: Candidate, with_problem: bool) -> None:
            # The slowest model's best, so that no CPU's trial is cut short by another's time.
            to_beat = max((r[0].seconds or 0 for r in self._rankings().values() if r), default=1)
            timeout = min(settings.timeout, deadline - time.monotonic())
            job = trials.Job(
                next(self._numbers), name, candidate.steps, self.threads, timeout, to_beat
            )
            sent = replace(job, packed=packed) if with_problem else job
            try:
                running[executor.submit(trials.run, sent)] = candidate, job
            except RuntimeError as error:  # It is broken or shut down.
                losses.extend([error] * _MOST_LOSSES)

        try:
            while time.monotonic() < deadline and len(losses) < _MOST_LOSSES:
                # An executor does not say how many workers it has, so ask for more than are known.
                room = max(2, 2 * len(self._workers)) if settings.executor else 1
                has_room = len(running) < room
                if has_room and (candidate := self._proposal(deadline)):
                    submit(candidate, with_problem=not self._workers)
                elif not running:
                    break
                patience = 0 if has_room and candidate else deadline - time.monotonic()
                for future in wait(running, max(patience, 0), FIRST_COMPLETED).done:
                    done, job = running.pop(future)
                    if loss := CancelledError() if future.cancelled() else future.exception():
                        losses.append(loss)
                        continue
                    outcome, losses[:] = future.result(), []
                    self._workers.add(outcome.worker)
                    is_cut_short = job.timeout < settings.timeout and time.monotonic() >= deadline
                    if outcome.needs_problem:
                        submit(done, with_problem=True)
                    elif not (outcome.error == trials.TIMED_OUT and is_cut_short):
                        self._note(done, outcome)
        finally:
            for future in running:
                future.cancel()
        if len(losses) >= _MOST_LOSSES:
            message = f"the search ended early, because its executor fails: {losses[-1]!r}"
            warnings.warn(message, RuntimeWarning, stacklevel=1)

    def _finalists(self) -> list[Candidate]:
        """The default, the log's winner, and the leaders on each model of CPU."""
        leaders = [
            record for ranking in self._rankings().values() for record in ranking[:_FINALISTS]
        ]
        holder = self.settings.log.best(self.key, cpu_key())
        others = [Candidate(r.steps, r.choices) for r in [*leaders, *filter(None, [holder])]]
        distinct: dict[str, Candidate] = {}
        for candidate in [self.space.default, *others]:
            distinct.setdefault(_identity(candidate), candidate)
        return list(distinct.values())

    def _final(self) -> Kernel:
        """Time the best again, here and beside the default: the least time is partly luck."""
        problem, finalists, kernels = self.problem, self._finalists(), {0: self._default}
        for n, candidate in enumerate(finalists[1:], 1):
            try:
                kernel = problem.kernel(candidate.steps)
            except ScheduleError:  # An old log may have steps that are now refused.
                continue
            if not difference(problem.call_of(kernel)(), problem.expected, problem.tolerance):
                kernels[n] = kernel
        # Many rounds of a kernel that is plainly far slower would only overrun the budget.
        times = {n: self._once(kernel) for n, kernel in kernels.items()}
        close = [n for n, seconds in times.items() if seconds < 2 * min(times.values())]
        if len(close) > 1:
            times |= timing.time_calls({n: problem.call_of(kernels[n]) for n in close})
        best = min(close, key=lambda n: times[n] * (_MARGIN if n else 1))
        best = best if times[best] <= times[0] else 0
        winner = finalists[best]
        self._record("winner", winner, trials.Outcome(times[best], cpu=cpu_key()))
        kernels[best].tuning = Tuning(  # type: ignore[attr-defined]
            problem.name,
            problem.schedule(winner.steps),
            winner.choices,
            times[best],
            times[0],
            self.records,
            self.resumed,
        )
        return kernels[best]
