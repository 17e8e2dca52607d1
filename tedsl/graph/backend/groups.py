"""Tracing fused groups, once for all that differ only in the names of sizes."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import schedules
from tedsl import ir, te
from tedsl.graph.backend.access import Indexing, Kind, OpPattern, pattern_of
from tedsl.graph.ir.expr import Call, Expr, Function, Tuple, TupleGetItem
from tedsl.graph.ir.fingerprint import Fingerprinter
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ops.op import apply_op
from tedsl.ir import Buffer, Check
from tedsl.lang import Tensor, Value, placeholder, producers_first
from tedsl.lang.nested import leaves, map_leaves
from tedsl.target import Target

# A size with more nodes than this is passed as one number, so that sizes do not grow without end.
_PLAIN_SIZE = 16
# Up to here, a size is likely to be a window or a tile, which an operator needs to know.
_SMALL_SIZE = 8

Buffers: TypeAlias = "Buffer | tuple[Buffers, ...]"
"""Where a graph value lies."""


def label_of(function: Function) -> str:
    """The names of a group's operators, in order."""
    names = [node.op.__name__ for node in post_order(function.body) if isinstance(node, Call)]
    return " + ".join(names) or "copy"


def placeholder_like(buffer: Buffer) -> Tensor:
    return placeholder([Value(size, "index") for size in buffer.shape], buffer.dtype, buffer.name)


@dataclass(eq=False)
class Group:
    """A fused group, traced through its operators' functions on the placeholders `inputs`."""

    label: str
    sizes: tuple[ir.Var, ...]
    inputs: list[Tensor]
    result: Any
    runs_once: bool = False

    @cached_property
    def outputs(self) -> list[Tensor]:
        """The distinct results that have to be computed: one may be an input itself."""
        return [t for t in dict.fromkeys(leaves(self.result)) if t.op.definition]

    @cached_property
    def pattern(self) -> OpPattern:
        return pattern_of(self.inputs, self.outputs)

    @cached_property
    def read(self) -> list[int]:
        """The positions of the inputs whose values matter."""
        return [n for n, use in enumerate(self.pattern.uses) if use is not Indexing.SHAPE]

    @cached_property
    def is_dynamic(self) -> bool:
        """Whether the shape of an output depends on data."""
        return bool(ir.find(ir.DataSize, *(s for t in self.outputs for s in t.buffer.shape)))

    @cached_property
    def requirements(self) -> list[Check]:
        """What the operators require of the sizes alone."""
        stages = producers_first(tensor.op for tensor in self.outputs)
        checks = (check for stage in stages for check in stage.requirements)
        return [check for check in checks if not ir.find(ir.DataSize, check)]

    @cached_property
    def arguments(self) -> list[Tensor | Value]:
        """What a program that invokes it passes, before the outputs."""
        return [*(self.inputs[n] for n in self.read), *map(Value, self.sizes)]

    def default_schedule(self, target: Target) -> te.Schedule:
        if self.runs_once and self.pattern.kind <= Kind.MAP:
            return _plain_schedule(self.outputs)
        return schedules.auto(self.outputs, target)


def _plain_schedule(outputs: Sequence[Tensor]) -> te.Schedule:
    """Scalar loops. For one pass over a weight, faster ones cost more time than they save."""
    s, stages = te.create_schedule(outputs), producers_first(tensor.op for tensor in outputs)
    reads = Counter(
        x.buffer for op in stages if op.definition for x in ir.loads(*op.definition.values)
    )
    for op in stages:
        if (
            op.definition
            and op not in {t.op for t in outputs}
            and sum(reads[b] for b in op.buffers) == 1
        ):
            s[op].compute_inline()
    return s


def trace(function: Function, operands: Sequence[Buffers], sizes: Sequence[ir.Var] = ()) -> Group:
    """Run a group on placeholders like `operands`: a buffer or a tuple for each parameter."""
    values: dict[Expr, Any] = {
        param: map_leaves(placeholder_like, operand)
        for param, operand in zip(function.params, operands, strict=True)
    }
    inputs = leaves(list(values.values()))
    for node in post_order(function.body):
        match node:
            case Call(_, args):
                values[node] = apply_op(node, [values.get(arg) for arg in args])
            case Tuple(fields):
                values[node] = tuple(values.get(field) for field in fields)
            case TupleGetItem(whole, index):
                values[node] = values[whole][index]
    return Group(label_of(function), tuple(sizes), inputs, values[function.body])


class Groups:
    """The distinct groups of one region."""

    def __init__(self, run_once: bool = False) -> None:
        self._run_once = run_once
        self._known: dict[Hashable, Group] = {}

    def get(
        self, function: Function, operands: Sequence[Buffers], any_size: bool = False
    ) -> tuple[Group, list[ir.Expr]]:
        """The group for this call, and the value that the call gives to each of its `sizes`.

        With `any_size`, large static sizes are passed too, so that one group serves many shapes.
        """
        standing_for: dict[ir.Expr, ir.Var] = {}

        def passed(size: ir.Expr) -> ir.Expr:
            if isinstance(size, ir.Const):
                plain = not any_size or size.value <= _SMALL_SIZE
            else:
                parts = list(ir.walk(size))
                plain = len(parts) <= _PLAIN_SIZE and not any(type(p) is ir.Select for p in parts)
            return size if plain else standing_for.setdefault(size, ir.new_var("size", "size"))

        operands = map_leaves(
            lambda b: Buffer(b.name, tuple(map(passed, b.shape)), b.dtype), operands
        )
        described = Fingerprinter()
        shapes = map_leaves(lambda b: (b.dtype, *map(described.size, b.shape)), tuple(operands))
        key = shapes, described.expr(function.body, function.params), *described.operators
        if key not in self._known:
            self._known[key] = trace(function, operands, list(described.sizes))
            self._known[key].runs_once = self._run_once
        meaning = {var: size for size, var in standing_for.items()}
        return self._known[key], [meaning.get(var, var) for var in described.sizes]
