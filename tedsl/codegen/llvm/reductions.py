"""Code for reductions and folds inside expressions: loops that carry their state in registers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

from tedsl.codegen.llvm.control import Branch, Control
from tedsl.codegen.llvm.conversions import IN_REGISTER
from tedsl.codegen.llvm.lanes import ALWAYS, Lanes, Mask, is_uniform, materialize
from tedsl.ir import (
    TRUE,
    Checked,
    Expr,
    Recursive,
    Reduction,
    walk,
)
from tedsl.lang.definition import compares_indices
from tedsl.llvm.values import Value, const


def given(values: Sequence[Lanes]) -> Recursive[Sequence[Lanes]]:
    """A branch that computes nothing."""
    yield from ()
    return values


def _is_safe_anywhere(reduction: Reduction, *conditions: Expr) -> bool:
    """Whether lanes that fail the conditions may take a step too, with no mask on its loads."""
    steps = walk(*reduction.sources, *reduction.step, *reduction.until, enter=lambda x: x.reads)
    may_fail = any(isinstance(node, Checked | Reduction) for node in steps)
    return not may_fail and not any(map(compares_indices, conditions))


class Reductions(Control, ABC):
    """Emits the loops of a `Reduction`, in which each lane may have its own bounds."""

    @abstractmethod
    def evaluate(self, *roots: Expr) -> Recursive[list[Any]]: ...

    def reduce(self, reduction: Reduction) -> Recursive[list[Value]]:
        lanes, mask = self.lanes_of(reduction), self.mask

        def run() -> Recursive[list[Value]]:
            with self.scope():
                self.lanes, self.mask = lanes, Mask(mask.lanes, ALWAYS) if mask and lanes else None
                init = yield self.evaluate(*reduction.init)
                state = [materialize(self.b, value, lanes) for value in init]
                # A fold that can stop carries one more value: whether it is still running.
                if reduction.until:
                    state.append(
                        self.b.splat(ALWAYS, 0 if self._stays_stopped(reduction) else lanes)
                    )
                return (yield self._nest(reduction, 0, state))[: len(reduction.state)]

        if not (mask and mask.may_be_empty):
            return (yield run())
        unused = [const(IN_REGISTER[var.dtype], 0) for var in reduction.state]
        return (yield self.choose(mask.any, run, lambda: given(unused), lanes))

    def _stays_stopped(self, fold: Reduction) -> bool:
        """Whether a lane that has stopped would stop at each later point, so none is marked."""
        counters = {span.var for span in fold.ranges}
        ends = (end for span in fold.ranges for end in (span.start, span.stop))
        uniform = all(is_uniform(self.values.get(v, ALWAYS)) for x in ends for v in x.variables)
        return uniform and fold.where is TRUE and counters.isdisjoint(fold.until[0].variables)

    def _nest(self, reduction: Reduction, depth: int, state: list[Value]) -> Recursive[Any]:
        """The loops of a reduction from `depth` inwards."""
        for var, value in zip(reduction.state, state, strict=False):
            self.bind(var, value)
        if depth < len(reduction.ranges):
            loop = reduction.ranges[depth]
            start, stop = yield self.evaluate(loop.start, loop.stop)
            self.count_loop(loop, start, stop)
            inner = partial(self._nest, reduction, depth + 1)
            return (yield self.loop(loop, start, stop, state, inner, bool(reduction.until)))

        def step() -> Recursive[list[Lanes]]:
            sources = yield self.evaluate(*reduction.sources)
            for var, value in zip(reduction.operands, sources, strict=True):
                self.bind(var, value)
            return (yield self.evaluate(*reduction.step))

        def step_unless_stopped() -> Recursive[list[Lanes]]:
            going = self.b.op("xor", (yield self.evaluate(*reduction.until))[0], True)
            eager = _is_safe_anywhere(reduction, *reduction.until)
            running = (
                going
                if is_uniform(going) or not is_uniform(state[-1])
                else self.narrowed(going).any
            )
            return [*(yield self._update_where(going, step, state[:-1], eager)), running]

        point = step_unless_stopped if reduction.until else step
        if reduction.where is TRUE:
            return (yield point())
        (where,) = yield self.evaluate(reduction.where)
        eager = _is_safe_anywhere(reduction, reduction.where) and not reduction.until
        return (yield self._update_where(where, point, state, eager))

    def _update_where(
        self, condition: Value, update: Branch, state: list[Value], eager: bool
    ) -> Recursive[list[Value]]:
        """The results of `update` in the lanes where the condition holds, and `state` in others."""
        if is_uniform(condition):
            return (yield self.choose(condition, update, lambda: given(state), self.lanes))
        if not eager:
            self.mask = self.narrowed(condition)
        results = zip((yield update()), state, strict=True)
        return [self.b.select(condition, materialize(self.b, new), old) for new, old in results]
