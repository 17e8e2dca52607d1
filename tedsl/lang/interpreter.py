"""The reference interpreter: what a computation means, one element at a time, with no schedule.

It is slow on purpose. Sharing nothing with the simplifier, the schedule or lowering is what makes
it their oracle.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tedsl import errors
from tedsl.ir import (
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    DataSize,
    Expr,
    Failure,
    Load,
    Node,
    Range,
    Recursive,
    Reduced,
    Reduction,
    Reinterpret,
    Select,
    Unary,
    Var,
    unwind,
)
from tedsl.ir.evaluate import UFUNCS, as_scalar, convert
from tedsl.lang.definition import Definition, Write
from tedsl.lang.ordered import Scan
from tedsl.lang.rounding import widen_reductions
from tedsl.lang.tensor import Operation, Tensor, producers_first

Scope = dict[Var, Any]
Element = tuple[Buffer, tuple[int, ...]]


def interpret(outputs: Sequence[Tensor], given: Mapping[Any, Any]) -> list[np.ndarray]:
    """The outputs, `given` an array for each placeholder and a number for each scalar.

    A size needs a number too, unless it stands alone in a placeholder's shape.

    >>> from tedsl import te
    >>> x = te.placeholder((te.var("n"),), "int32")
    >>> interpret([te.compute(x.shape, lambda i: x[i] * i)], {x: [5, 6, 7]})
    [array([ 0,  6, 14])]
    """
    interpreter = Interpreter(given)
    interpreter.run_all(tensor.op for tensor in outputs)
    return [interpreter.arrays[tensor.buffer] for tensor in outputs]


class Interpreter:
    """The arrays computed so far, and the values of the sizes and scalars."""

    def __init__(self, given: Mapping[Any, Any]) -> None:
        self.arrays: dict[Buffer, np.ndarray] = {}
        self.scalars: Scope = {}
        for key, value in given.items():
            if isinstance(key, Tensor):
                array = self.arrays[key.buffer] = np.asarray(value, key.dtype)
                for size, actual in zip(key.buffer.shape, array.shape, strict=True):
                    if isinstance(size, Var):
                        self.scalars[size] = np.int64(actual)
            else:
                self.scalars[key.raw] = np.dtype(key.dtype).type(value)

    def run_all(self, outputs: Iterable[Operation]) -> None:
        """Compute the operations and all that they need."""
        ops = producers_first(outputs)
        steps = {step for op in ops if isinstance(op, Scan) for step in op.body}
        with np.errstate(all="ignore"):
            for op in ops:
                if not op.definition:
                    self._check(op)
                    if (buffer := op.buffers[0]).contents:
                        self.arrays[buffer] = buffer.contents.elements.reshape(buffer.tensor.shape)
                elif op not in steps:
                    self._run(op, op.definition)

    def _check(self, op: Operation) -> None:
        for check in op.requirements:
            if not self.value(check.condition):
                raise unwind(self._error(check.failure, self.scalars))

    def _run(self, op: Operation, definition: Definition) -> None:
        body = op.body if isinstance(op, Scan) else ()
        for each in (*body, op):
            self._check(each)
            for buffer in each.buffers:
                shape = [int(self.value(size)) for size in buffer.shape]
                if min(shape, default=0) < 0:
                    raise errors.ShapeError(f"{buffer.name} would have the shape {tuple(shape)}")
                self.arrays[buffer] = np.zeros(shape, buffer.dtype)
        self._fill(definition)
        if not isinstance(op, Scan):
            self._sweep(definition.axes, definition.writes)
            return
        for state, buffer in zip(op.states, op.buffers, strict=True):
            self.arrays[state] = self.arrays[buffer]
        steps = definition.axes[0]
        for time in range(self.value(steps.start), self.value(steps.stop)):
            for step in filter(None, (each.definition for each in body)):
                self._fill(step, time)
                self._sweep(step.axes, step.writes, time)
            self._sweep(definition.axes, definition.writes, time)

    def _fill(self, definition: Definition, time: int | None = None) -> None:
        for fill in definition.fills:
            self._sweep(fill.axes, [Write(fill.target, fill.value)], time)

    def _sweep(
        self, axes: Sequence[Range], writes: Sequence[Write], time: int | None = None
    ) -> None:
        if time is not None:
            axes = [Range(axes[0].var, Const(time), Const(time + 1)), *axes[1:]]
        writes = [widen_reductions(write) for write in writes]
        for point in self.points(axes, self.scalars):
            self.perform(writes, point)

    def points(self, ranges: Sequence[Range], scope: Scope) -> Iterator[Scope]:
        """`scope` with each point of the ranges, in row-major order."""
        if not ranges:
            yield scope
            return
        first = ranges[0]
        for index in range(self.value(first.start, scope), self.value(first.stop, scope)):
            yield from self.points(ranges[1:], {**scope, first.var: np.int64(index)})

    def perform(self, writes: Sequence[Write], point: Scope) -> None:
        """Do the writes of one point."""
        known: dict[Node, Any] = {}
        for write in writes:
            if unwind(self._value(write.when, point, known)):
                indices = unwind(self._values(write.target.indices, point, known))
                value = unwind(self._value(write.value, point, known))
                self.store(self._element(write.target.buffer, indices), value)

    def load(self, element: Element) -> Any:
        return self.arrays[element[0]][element[1]]

    def store(self, element: Element, value: Any) -> None:
        self.arrays[element[0]][element[1]] = value

    def _element(self, buffer: Buffer, indices: Sequence[Any]) -> Element:
        index, shape = tuple(map(int, indices)), self.arrays[buffer].shape
        if not all(0 <= i < size for i, size in zip(index, shape, strict=True)):
            raise errors.BoundsError(f"{buffer.name}{list(index)} is outside the shape {shape}")
        return buffer, index

    def value(self, expr: Expr, scope: Scope | None = None) -> Any:
        """An expression's value, as a NumPy scalar."""
        return unwind(self._value(expr, self.scalars if scope is None else scope, {}))

    def _values(
        self, nodes: Iterable[Node], scope: Scope, known: dict[Node, Any]
    ) -> Recursive[Any]:
        values = []
        for node in nodes:
            if isinstance(node, Var):
                values.append(scope[node])
            else:
                values.append((yield self._value(node, scope, known)))
        return values

    def _value(self, node: Node, scope: Scope, known: dict[Node, Any]) -> Recursive[Any]:
        """`known` holds the values of the nodes that have been evaluated in this scope."""
        if node in known:
            return known[node]
        match node:
            case Const():
                value = as_scalar(node)
            case Binary(op) | Compare(op) | Unary(op):
                value = UFUNCS[op](*(yield from self._values(node.children, scope, known)))
            case Load(buffer, indices):
                index = yield from self._values(indices, scope, known)
                value = self.load(self._element(buffer, index))
            case Var():
                value = scope[node]
            case Cast(operand, dtype):
                value = convert((yield self._value(operand, scope, known)), dtype)
            case Reinterpret(operand, dtype):
                value = (yield self._value(operand, scope, known)).view(dtype)
            case Select(condition, a, b):
                taken = a if (yield self._value(condition, scope, known)) else b
                value = yield self._value(taken, scope, known)
            case Checked(condition, failure, checked):
                if not (yield self._value(condition, scope, known)):
                    raise (yield self._error(failure, scope))
                value = yield self._value(checked, scope, known)
            case DataSize(size):
                value = max((yield self._value(size, scope, known)), np.int64(0))
            case Reduced(reduction, field):
                value = (yield self._value(reduction, scope, known))[field]
            case Reduction():
                value = yield self._reduce(node, scope)
        known[node] = value
        return value

    def _reduce(self, reduction: Reduction, scope: Scope) -> Recursive[Any]:
        state = yield self._values(reduction.init, scope, {})
        for point in self.points(reduction.ranges, scope):
            inner = {**point, **dict(zip(reduction.state, state, strict=True))}
            if (yield self._value(reduction.where, inner, {})):
                if any((yield self._values(reduction.until, inner, {}))):
                    break
                sources = yield self._values(reduction.sources, inner, {})
                inner.update(zip(reduction.operands, sources, strict=True))
                state = yield self._values(reduction.step, inner, {})
        return state

    def _error(self, failure: Failure, scope: Scope) -> Recursive[Exception]:
        text = ""
        for part in failure.message:
            text += part if isinstance(part, str) else str((yield self._value(part, scope, {})))
        return getattr(errors, failure.error)(text)
