"""Where candidates come from. A space has a `default`, and `proposes` a variant of a parent."""

import copy
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar, cast

import schedules
from schedules.default import alternatives
from tedsl import te
from tedsl.errors import ArgumentError, DTypeError, ScheduleError
from tedsl.lang.tensor import Output
from tedsl.runtime import get_num_threads
from tedsl.schedule.record import to_data
from tedsl.tuning.problem import Problem

T = TypeVar("T")
_FACTORS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 32, 48, 64, 96, 128, 192, 256, 512, 1024)
# These make no loop and no stage, so leaving one out changes no later step's numbers.
_OPTIONAL = ("unroll", "vectorize", "parallel", "compute_at", "compute_inline", "prefetch")


@dataclass(frozen=True)
class Candidate:
    steps: list[Any]
    choices: dict[str, str] | None = None


class Template:
    """The schedules that `function(outputs, choose)` makes; `choose(name, options)` picks one."""

    def __init__(self, function: Callable[..., Any], outputs: Any, rng: random.Random) -> None:
        self._function, self._outputs, self._rng = function, outputs, rng
        self._options: dict[str, list[str]] = {}
        self.default = self._made({}, lambda options: options[0])
        self.explores = 4 * len(self._options)
        """How many candidates to draw at random before refining the best."""

    def _made(self, wanted: dict[str, str], otherwise: Callable[[list[str]], str]) -> Candidate:
        taken: dict[str, str] = {}

        def choose(name: str, options: Iterable[Any]) -> Any:
            by_text = {repr(x): x for x in options} if isinstance(options, Iterable) else {}
            if not isinstance(name, str) or not by_text:
                raise ArgumentError(
                    f'choose takes a name and some options, as in choose("rows", [4, 8]), '
                    f"but got {name!r} and {options!r}"
                )
            listed = self._options[name] = list(by_text)
            text = taken.get(name, wanted.get(name))
            taken[name] = text if text in listed else otherwise(listed)
            return by_text[taken[name]]

        s = self._function(self._outputs, choose)
        if not isinstance(s, te.Schedule):
            raise DTypeError(f"a template must return its schedule, but gave {s!r}")
        if set(s.outputs) != set(te.create_schedule(self._outputs).outputs):
            raise ArgumentError("a template must schedule the outputs that it is given")
        return Candidate(to_data(s), taken)

    def breeds_from(self, candidate: Candidate) -> bool:
        return candidate.choices is not None

    def proposes(self, parents: Sequence[Candidate]) -> Candidate:
        """With no parent, any choices. Else a mix of the parents' with one or two changed."""
        rng, wanted = self._rng, dict[str, str]()
        for parent in parents:
            pairs = (parent.choices or {}).items()
            wanted |= {name: x for name, x in pairs if name not in wanted or rng.random() < 0.3}
        known = [name for name, text in wanted.items() if text in self._options.get(name, ())]
        for name in rng.sample(known, min(len(known), rng.choice([1, 1, 2, 3]))):
            options = self._options[name]
            beside = options.index(wanted[name]) + rng.choice([-1, 1])
            is_step = 0 <= beside < len(options) and rng.random() < 0.6
            wanted[name] = options[beside] if is_step else rng.choice(options)
        return self._made(wanted, rng.choice)


class Neighbourhood:
    """The schedules near a given one, or near those that the cost model ranks best.

    Each is known only by its recorded steps. Small changes to those keep a stage's vector axis and
    packing, so other ones come from the cost model's candidates.
    """

    explores = 6

    def __init__(self, problem: Problem, start: te.Schedule, rng: random.Random) -> None:
        self._problem, self._rng = problem, rng
        self.default = Candidate(to_data(start))
        self._ranked = self._by_the_model()
        # On one thread only noise would judge these, and the winner may later run on more.
        self._unjudged = ["parallel"] * (get_num_threads() == 1)

    def _by_the_model(self) -> Iterator[Candidate]:
        outputs, target = self._problem.outputs, self._problem.target
        yield Candidate(to_data(schedules.auto(outputs, target)))
        yield from (Candidate(to_data(s)) for s in alternatives(outputs, target))

    def breeds_from(self, candidate: Candidate) -> bool:
        """A log may have been edited."""
        return all(isinstance(step, list) and step for step in candidate.steps)

    def proposes(self, parents: Sequence[Candidate]) -> Candidate:
        """With no parent, the cost model's next. An illegal change raises `ScheduleError`."""
        if not parents and (candidate := next(self._ranked, None)):
            return candidate
        steps = copy.deepcopy((parents[0] if parents else self.default).steps)
        edits = [self._resize, self._reorder, self._drop, None]
        drawn = self._rng.choices(edits, [9, 2, 1, 6], k=self._rng.choice([1, 1, 2]))
        for edit in filter(None, drawn):
            edit(steps)
        s = self._problem.schedule(steps)
        for _ in range(drawn.count(None)):
            self._extend(s)
        return Candidate(to_data(s))

    def _one_of(self, items: Sequence[T]) -> T:
        if not items:
            raise ScheduleError("there is nothing of this kind to change")
        return self._rng.choice(items)

    def _resize(self, steps: list[Any]) -> None:
        """Change a factor, and at times its equals, since a stage's loops mirror its reader's."""
        splits = [step for step in steps if step[0] in ("split", "tile")]
        places = [(step, n) for step in splits for n in range(2, len(step)) if type(step[n]) is int]
        step, n = self._one_of(places)
        old = step[n]
        new = self._one_of(
            [x for x in (*_FACTORS, 2 * old) if x != old and old <= 4 * x <= 16 * old]
        )
        for other, m in places if self._rng.random() < 0.3 else [(step, n)]:
            other[m] = new if other[m] == old else other[m]

    def _reorder(self, steps: list[Any]) -> None:
        step = self._one_of([step for step in steps if step[0] == "reorder" and len(step) > 3])
        n = self._rng.randrange(2, len(step) - 1)
        step[n], step[n + 1] = step[n + 1], step[n]

    def _drop(self, steps: list[Any]) -> None:
        optional = [name for name in _OPTIONAL if name not in self._unjudged]
        del steps[self._one_of([n for n, step in enumerate(steps) if step[0] in optional])]

    def _extend(self, s: te.Schedule) -> None:
        """Take one more step, on a stage or a loop drawn at random."""
        rng, state = self._rng, s._state
        stage = self._one_of(s.stages)
        own = state.stages[stage._op]
        moves = ["place"] * (own.op not in state.outputs) * 3
        if not own.inlined and own.loops:
            moves += ["unroll", "unroll", "swap", "block", "vectorize", "parallel", "prefetch"]
        serial = [loop for loop in stage.loops if loop.span.var not in own.kinds]
        match self._one_of([move for move in moves if move not in self._unjudged]):
            case "place":
                stored = (s[op] for op in state.stages if not state.stages[op].inlined)
                sites = [(at, x) for at in stored if at._op is not own.op for x in at.loops]
                if rng.random() < 0.75:
                    stage.compute_at(*self._one_of(sites))
                else:
                    rng.choice([stage.compute_root, stage.compute_inline])()
            case "unroll":
                stage.unroll(stage.split(self._one_of(serial[-2:]), rng.choice([2, 4, 8]))[1])
            case "swap":
                n = self._one_of(range(1, len(stage.loops)))
                stage.reorder(stage.loops[n], stage.loops[n - 1])
            case "block":
                outer = stage.split(self._one_of(serial), rng.choice(_FACTORS[3:]))[0]
                loops = [loop.span.var for loop in stage.loops]
                end = loops.index(outer.span.var)
                stage.reorder(outer, *stage.loops[self._one_of(range(end)) : end])
            case "vectorize":
                stage.vectorize(stage.split(self._one_of(serial[-1:]), rng.choice([8, 16, 32]))[1])
            case "parallel":
                stage.parallel(self._one_of(serial[:2]))
            case _:
                reads = [b for b, ops in state.readers.items() if own.op in ops]
                read = cast(Output, self._one_of(reads))
                stage.prefetch(read.tensor, self._one_of(serial[-2:]), rng.choice([2, 4, 8, 16]))
