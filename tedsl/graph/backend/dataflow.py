"""A fused function as a list of steps between buffers, with every size worked out."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tedsl import ir
from tedsl.arith import simplify
from tedsl.errors import ShapeError, TedslError
from tedsl.graph.backend.access import Kind
from tedsl.graph.backend.groups import Buffers, Group, Groups, label_of, placeholder_like, trace
from tedsl.graph.backend.memory import elements
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Tuple,
    TupleGetItem,
    Var,
    is_group_call,
    is_op_call,
)
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import ANY, TensorType, size_variables, tensor_types
from tedsl.graph.typing.sizes import with_sizes
from tedsl.ir import ZERO, Buffer, Check, Compare, Failure
from tedsl.lang import compute
from tedsl.lang.nested import leaves, map_leaves, map_with_paths
from tedsl.lang.sizes import as_size
from tedsl.lowering.arguments import bindings_of

SIZES = "sizes"
"""The attribute of a function that lists sizes which its code takes as ints, after the arrays."""


@dataclass(eq=False)
class Step:
    """One call of a group. `phase` counts the data-dependent shapes that it has to wait for."""

    group: Group
    inputs: list[Buffer]
    sizes: list[ir.Expr]
    outputs: list[Buffer]
    phase: int
    special: "tuple[ir.Expr, Step] | None" = None
    """A condition on the sizes, and a step that does the same more quickly where that holds."""

    @property
    def versions(self) -> "list[Step]":
        return [self, self.special[1]] if self.special else [self]

    @property
    def reads(self) -> list[Buffer]:
        return self.inputs if self.group.is_dynamic else [self.inputs[n] for n in self.group.read]

    def specialized(self, node: ir.traverse.N) -> ir.traverse.N:
        """Something of the group's, in the sizes of this call."""
        return simplify(ir.substitute(node, dict(zip(self.group.sizes, self.sizes, strict=True))))


class _Growth(NamedTuple):
    past: ir.Expr
    added: ir.Expr


class Dataflow:
    """The steps of a function whose operators are all inside groups.

    A step that only renames memory is left out: its output goes into `bases` instead.
    If it `runs_once`, compiling costs more than running: groups that differ only in large static
    sizes are made one where they can be, and get plain schedules.
    """

    def __init__(self, function: Function, runs_once: bool = False) -> None:
        self.steps: list[Step] = []
        self.constants: dict[Buffer, np.ndarray] = {}
        self.bases: dict[Buffer, Buffer] = {}
        """For each view, the buffer that was written."""
        self.checks: dict[Check, None] = {}
        self.phases: dict[Buffer | ir.Var, int] = {}
        """The first phase that can read each buffer that is computed."""
        self._groups = Groups(runs_once)
        self._products: list[tuple[Step, Function, list[Buffers]]] = []
        labels = Counter(
            label_of(x.op) for x in post_order(function) if runs_once and is_group_call(x)
        )
        self._repeated = {label for label, count in labels.items() if count > 1}

        given = [size.raw for size in function.attrs.get(SIZES, ())]
        arrays = _buffers_for(function.params, given)
        self.params: list[Buffer | ir.Var] = [*arrays, *given]
        self.origins: dict[ir.Var, Buffer | ir.Var] = {var: var for var in given}
        """For each size variable, the array from whose shape it is learnt, or itself if given."""
        self.origins.update((each.var, each.buffer) for each in bindings_of(arrays, given))
        values: dict[Expr, Any] = dict(zip(function.params, arrays, strict=True))
        for node in post_order(function.body, enter=lambda node: not isinstance(node, Function)):
            if node not in values:
                values[node] = self._value(node, values)
        self.result = values[function.body]
        self._check_result(function)
        growth = _growth(arrays, leaves(self.result))
        for product in self._products:
            self._specialize(*product, growth)

    def _value(self, node: Expr, values: dict[Expr, Any]) -> Any:
        match node:
            case Constant(data):
                buffer = Buffer("constant", tuple(map(ir.Const, data.shape)), data.dtype.name)
                self.constants[buffer] = data
                return buffer
            case Tuple(fields):
                return tuple(values[field] for field in fields)
            case TupleGetItem(whole, index):
                return values[whole][index]
            case Call(Function() as group, args):
                return self._call(group, [values[arg] for arg in args])
            case Var(name):
                raise GraphError(f"{name!r} is used, but is not a parameter of the function")
        raise GraphError(f"a straight-line function cannot hold a {type(node).__name__}")

    def _call(self, function: Function, operands: list[Buffers]) -> Buffers:
        inputs, operands = leaves(operands), self._named(function, operands)
        group, sizes = self._groups.get(function, operands)
        variables = ir.find(ir.Var, *sizes)
        for var in variables:
            if var not in self.origins:
                raise ShapeError(
                    f"{label_of(function)} uses the size {var.name}, "
                    "which the shapes of the arguments do not tell"
                )
        needed = [*inputs, *(self.origins[var] for var in variables)]
        phase = max((self.phases.get(buffer, 0) for buffer in needed), default=0)
        if group.is_dynamic:
            # It becomes a kernel of its own, which has to learn the sizes from its arguments.
            group, sizes = trace(function, operands, variables), list(variables)
        step = Step(group, inputs, sizes, [], phase)
        for tensor in group.outputs:
            step.outputs.append(self._output(step, tensor.buffer))
        if not group.is_dynamic:
            self.require(map(step.specialized, group.requirements))
        if group.pattern.view:
            self._view(step.outputs[0], inputs[0])
        elif step.outputs:
            is_repeated = group.label in self._repeated
            self.steps.append(self._widened(step, function, operands) if is_repeated else step)
            if group.pattern.kind is Kind.CONTRACTION:
                self._products.append((step, function, operands))
        buffers = dict(zip([*group.inputs, *group.outputs], [*inputs, *step.outputs], strict=True))
        return map_leaves(buffers.__getitem__, group.result)

    def _named(self, function: Function, operands: list[Buffers]) -> list[Buffers]:
        """The operands, with each computed one named after the operator's parameter that reads it.

        Names are compiled into messages, and a group's code must not depend on what came before.
        """
        names: dict[Expr, str] = {}
        for call in filter(is_op_call, post_order(function.body)):
            parameters = call.op.operand_names(len(call.args), call.attrs)
            names.update(zip(call.args, parameters, strict=True))

        def renamed(buffer: Buffer, name: str) -> Buffer:
            return Buffer(name, buffer.shape, buffer.dtype) if buffer in self.phases else buffer

        pairs = zip(function.params, operands, strict=True)
        return [map_with_paths(renamed, x, names.get(param, param.name)) for param, x in pairs]

    def _output(self, step: Step, traced: Buffer) -> Buffer:
        buffer, shape = Buffer(traced.name, (), traced.dtype), []
        for axis, size in enumerate(traced.shape):
            if ir.find(ir.DataSize, size):
                size = ir.new_var(f"{traced.name}.shape[{axis}]", "size")
                self.origins[size] = buffer
            shape.append(size := step.specialized(size))
            if not isinstance(size, ir.Const) or size.value < 0:
                message = (f"{step.group.label}: axis {axis} would have the size ", size)
                self.require([Check(Compare("le", ZERO, size), Failure("ShapeError", message))])
        buffer.shape = tuple(shape)
        self.phases[buffer] = step.phase + step.group.is_dynamic
        return buffer

    def _view(self, view: Buffer, source: Buffer) -> None:
        self.bases[view] = self.base(source)
        have, want = elements(source.shape), elements(view.shape)
        message = (f"{view.name} reads ", want, f" elements of {source.name}, which has ", have)
        self.require([Check(Compare("le", want, have), Failure("BoundsError", message))])

    def _widened(self, step: Step, function: Function, operands: list[Buffers]) -> Step:
        """The step through a group that takes its large sizes at run time, if one does the same."""
        try:
            group, sizes = self._groups.get(function, operands, any_size=True)
        except TedslError:
            return step
        wide = Step(group, step.inputs, sizes, step.outputs, step.phase)
        shapes = [tuple(map(wide.specialized, t.buffer.shape)) for t in group.outputs]
        holds = all(wide.specialized(check.condition) is ir.TRUE for check in group.requirements)
        same = shapes == [output.shape for output in step.outputs] and group.read == step.group.read
        return wide if holds and same and not step.group.is_dynamic else step

    def _specialize(
        self, step: Step, function: Function, operands: list[Buffers], growth: set[_Growth]
    ) -> None:
        """Give a product a version for one token, whose best schedule is not that of many.

        Unless it reads the cache, the batch makes rows too, so that has to be one as well.
        """
        variables = ir.find(ir.Var, *step.sizes)
        if not (tokens := [var for var in variables if any(var is x.added for x in growth)]):
            return
        attends = any(not x.past.variables.isdisjoint(variables) for x in growth)
        ones = dict[ir.Var, ir.Expr].fromkeys(tokens if attends else variables, ir.ONE)

        def fixed(buffer: Buffer) -> Buffer:
            shape = tuple(simplify(ir.substitute(size, ones)) for size in buffer.shape)
            return Buffer(buffer.name, shape, buffer.dtype)

        with suppress(TedslError):  # It may need more than one.
            group, sizes = self._groups.get(with_sizes(function, ones), map_leaves(fixed, operands))
            if group.read == step.group.read and len(group.outputs) == len(step.outputs):
                condition = ir.all_of(*(Compare("eq", var, ir.ONE) for var in ones))
                step.special = condition, Step(group, step.inputs, sizes, step.outputs, step.phase)

    def _check_result(self, function: Function) -> None:
        """A declared type may say more than inference could, and then has to be tested."""
        types = [] if function.ret_type is None else tensor_types(function.ret_type)
        for type, buffer in zip(types, leaves(self.result), strict=False):
            for axis, wanted in enumerate(type.shape):
                if wanted is not ANY and all(v in self.origins for v in size_variables(wanted)):
                    size = buffer.shape[axis]
                    message = (f"a result of type {type} would have ", size, f" on axis {axis}")
                    test = Compare("eq", size, as_size(wanted))
                    self.require([Check(test, Failure("ShapeError", message))])

    def require(self, checks: Iterable[Check]) -> None:
        for check in checks:
            if (condition := simplify(check.condition)) is not ir.TRUE:
                self.checks[check.replace(condition=condition)] = None

    def base(self, buffer: Buffer) -> Buffer:
        return self.bases.get(buffer, buffer)

    def copy(self, source: Buffer) -> Buffer:
        """Add a step that copies a buffer."""
        data, sizes = placeholder_like(source), ir.find(ir.Var, *source.shape)
        copied = compute(data.shape, lambda *index: data[index], name=source.name)
        output = Buffer(source.name, source.shape, source.dtype)
        self.phases[output] = phase = self.phases.get(source, 0)
        group = Group("copy", tuple(sizes), [data], copied)
        self.steps.append(Step(group, [source], list(sizes), [output], phase))
        return output


def _growth(params: Sequence[Buffer], results: Sequence[Buffer]) -> set[_Growth]:
    """The ways in which a result is longer than an argument, as a decoder's cache is."""
    given, returned = (
        {x for b in side for x in enumerate(b.shape) if x[1].variables}
        for side in (params, results)
    )
    pairs = ((old, new) for m, old in given for n, new in returned - given if m == n)
    found = (_Growth(old, simplify(new - old)) for old, new in pairs)
    return {x for x in found if isinstance(x.added, ir.Var) and x.added not in x.past.variables}


def _buffers_for(params: Sequence[Var], given: Sequence[ir.Var]) -> list[Buffer]:
    """Buffers for the parameters, with a new variable for each size that is not learnt."""
    buffers = []
    for param in params:
        if not isinstance(type := param.type_annotation, TensorType):
            raise GraphError(f"the parameter {param.name!r} must be a tensor, but is {type}")
        buffers.append(Buffer(param.name, tuple(map(as_size, type.shape)), type.dtype))
    learnt = {*given, *(binding.var for binding in bindings_of(buffers, given))}
    whole: dict[ir.Expr, ir.Expr] = {}
    for buffer in buffers:
        for size in buffer.shape:
            if not size.variables <= learnt:
                whole.setdefault(size, ir.new_var(f"({size})", "size"))
        buffer.shape = tuple(whole.get(size, size) for size in buffer.shape)
    return buffers
