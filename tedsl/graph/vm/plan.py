"""From the functions of a typed module to routines: only those that main reaches."""

from dataclasses import replace
from functools import partial
from typing import Any

from tedsl import ir
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Call, Expr, Function
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.patterns import Match
from tedsl.graph.ir.scopes import Scope, Scopes
from tedsl.graph.ir.spelling import Spelling
from tedsl.graph.ir.types import TensorType, TupleType, Type
from tedsl.graph.typing.infer import module_types
from tedsl.graph.typing.sizes import bindings_for
from tedsl.graph.vm.builder import Builder, as_type, call
from tedsl.graph.vm.instructions import Block, Instruction, Routine, Slot
from tedsl.graph.vm.natives import native_code
from tedsl.graph.vm.values import EMPTY, Data, cons, is_list
from tedsl.ir import Recursive, unwind
from tedsl.lang import Value
from tedsl.lang.nested import leaves

_DEEPEST_BRANCH = 40  # Python refuses source that is indented 100 times, and a match takes two.


def plan(mod: Module) -> Routine:
    """The routine of main. Those of the functions that it uses hang from its slots."""
    types, globals_ = module_types(mod), dict[str, Slot]()
    pending: list[str] = []

    def global_slot(name: str) -> Slot:
        if name not in globals_:
            routine = Routine(f"@{name}")
            globals_[name] = routine.itself = Slot(types[name][mod[name]], name, is_global=True)
            routine.itself.routine = routine
            pending.append(name)
        return globals_[name]

    main = global_slot("main").routine
    for name in pending:
        planner = _Planner(mod[name], types[name], global_slot)
        unwind(planner.function(mod[name], globals_[name].routine, {}))
    assert main
    return main


class _Planner:
    """Plans one global function, and the closures in it."""

    def __init__(self, root: Function, types: dict[Expr, Any], global_slot: Any) -> None:
        self.scopes, self.types, self.global_slot = Scopes(root), types, global_slot
        self.slots: dict[Expr, Slot] = {}

    def slot(self, node: Expr) -> Slot:
        if isinstance(node, nodes.GlobalVar):
            return self.global_slot(node.name)
        if isinstance(node, nodes.Constant) and node not in self.slots:
            self.slots[node] = Slot(self.types[node], constant=node, is_global=True)
        elif isinstance(node, Constructor) and node not in self.slots:
            make: Any = partial(Data, node.name)
            if is_list(node.data):
                make = cons if node.inputs else lambda: EMPTY
            routine = Routine(node.name, native=make)
            self.slots[node] = Slot(self.types[node], routine=routine, is_global=True)
        return self.slots[node]

    def _with(self, bound: dict[Any, Slot], work: Recursive[Any]) -> Recursive[Any]:
        """Do some work with variables bound; a binder further out may bind the same ones."""
        outer = {variable: self.slots[variable] for variable in bound if variable in self.slots}
        self.slots.update(bound)
        result = yield work
        self.slots.update(outer)
        return result

    def function(
        self, function: Function, routine: Any, sizes: dict[ir.Var, Slot]
    ) -> Recursive[None]:
        routine.fails = str(function.attrs.get("fails", routine.fails))
        if (native := function.attrs.get("native")) is not None:
            routine.native = native_code(native, self.types[function])
            return
        routine.params = [Slot(self.types[p], p.name) for p in function.params]
        builder = Builder(routine, [], dict(sizes))
        _learn_sizes(builder, leaves([_unpacked(builder, slot) for slot in routine.params]))
        bound = dict(zip(function.params, routine.params, strict=True))
        work = self._block(
            self.scopes.inner[function][0], builder, function.ret_type, routine.params
        )
        routine.body = yield self._with(bound, work)
        routine.body.free = [slot for slot in routine.body.free if slot is not routine.itself]

    def _block(
        self, scope: Scope, builder: Builder, returns: Any, bound: list[Slot]
    ) -> Recursive[Block]:
        return builder.finished((yield self._scope(scope, builder, returns)), bound)

    def _scope(self, scope: Scope, builder: Builder, returns: Type | None) -> Recursive[Slot]:
        """`returns` is the function's declared type, if the scope's result is the function's.

        It is checked in the innermost branches, where that does not spoil a tail call.
        """
        for node in scope.nodes:
            if node in self.scopes.inner:
                is_result = node is scope.result and not isinstance(node, Function)
                self.slots[node] = yield self._compound(
                    node, builder, returns if is_result else None
                )
                if is_result:
                    return self.slots[node]
            else:
                self.slots[node] = self._simple(node, builder)
        result = self.slot(scope.result)
        return as_type(builder, result, returns, "the result") if returns else result

    def _simple(self, node: Expr, builder: Builder) -> Slot:
        inputs, result = [self.slot(child) for child in node.children], self.types[node]
        if isinstance(node, nodes.Tuple):
            return builder.add("tuple", inputs, Slot(result, fields=inputs))
        if isinstance(node, nodes.TupleGetItem):
            return _field(builder, inputs[0], node.index)
        assert isinstance(node, Call)
        if isinstance(node.op, Expr):
            return call(
                builder,
                inputs[0],
                inputs[1:],
                result,
                [Spelling().brief(child) for child in node.children],
            )
        operands = [_unpacked(builder, slot) for slot in inputs]
        step = Instruction("operator", leaves(operands), [], (node, operands, result))
        step.sizes = builder.sizes_in(*(slot.type for slot in step.inputs), *node.attrs.values())
        builder.steps.append(step)

        def output(type: Type) -> Slot:
            if isinstance(type, TupleType):
                fields = list(map(output, type.fields))
                return builder.add("tuple", fields, Slot(type, fields=fields))
            step.outputs.append(Slot(type, f"the result of {node.op.name}"))
            return step.outputs[-1]

        return output(result)

    def _compound(self, node: Expr, builder: Builder, returns: Type | None) -> Recursive[Slot]:
        inner, result = self.scopes.inner[node], Slot(self.types[node])
        if isinstance(node, nodes.Let):
            value = as_type(builder, self.slot(node.value), self.types[node.var], repr(node.var))
            return (yield self._with({node.var: value}, self._scope(inner[0], builder, returns)))
        if isinstance(node, Function) or builder.depth >= _DEEPEST_BRANCH:
            return (yield self._closure(node, builder, returns))
        step = Instruction(
            "if" if isinstance(node, nodes.If) else "match",
            [self.slot(node.children[0])],
            [result],
            [],
        )
        for n, scope in enumerate(inner):
            bound: dict[Any, Slot] = {}
            if isinstance(node, Match):
                bound = {v: Slot(self.types[v], v.name) for v in node.clauses[n].variables}
                step.detail.append((node.clauses[n].pattern, list(bound.values())))
            branch = replace(builder, steps=[], depth=builder.depth + 1)
            work = self._block(scope, branch, returns, list(bound.values()))
            step.blocks.append((yield self._with(bound, work)))
        builder.steps.append(step)
        return result

    def _closure(self, node: Expr, builder: Builder, returns: Type | None) -> Recursive[Slot]:
        """A function as a value; or a branch that lies too deep, as a call to a new function."""
        routine = Routine(builder.routine.where, builder.routine.fails)
        closure = Slot(self.types[node], routine=routine)
        if isinstance(node, Function):
            routine.itself = replace(closure)
            names = dict.fromkeys(self.scopes.let_names.get(node, ()), routine.itself)
            yield self._with(names, self.function(node, routine, builder.sizes))
        else:
            inside = Builder(routine, [], builder.sizes)
            routine.body = inside.finished((yield self._compound(node, inside, returns)), [])
        builder.add("closure", routine.body.free if routine.body else [], closure, routine)
        return (
            closure
            if isinstance(node, Function)
            else builder.add("call", [closure], Slot(closure.type))
        )


def _field(builder: Builder, whole: Any, index: int) -> Slot:
    if whole.fields is not None:
        return whole.fields[index]
    return builder.add(
        "field", [whole], Slot(whole.type.fields[index], f"{whole.name}[{index}]"), index
    )


def _unpacked(builder: Builder, slot: Slot) -> Any:
    """A slot, or nested tuples of the slots of its fields."""
    if not isinstance(slot.type, TupleType):
        return slot
    return tuple(_unpacked(builder, _field(builder, slot, n)) for n in range(len(slot.type.fields)))


def _learn_sizes(builder: Builder, params: list[Slot]) -> None:
    """Give each size variable that the parameters' shapes determine a slot."""
    axes = {
        size.raw: (slot, axis)
        for slot in params[::-1]
        if isinstance(slot.type, TensorType)
        for axis, size in enumerate(slot.type.shape)
        if isinstance(size, Value)
    }
    sources, learnt = list(axes.values()), dict[ir.Var, Slot]()
    for binding in bindings_for(tuple(axes), frozenset()):
        slot, axis = sources[binding.axis]
        needed = binding.buffer.shape[binding.axis].variables
        others = {var: size for var, size in learnt.items() if var in needed}
        learnt[binding.var] = builder.add("size", [slot], Slot(None), (axis, binding))
        builder.steps[-1].sizes = others
    builder.sizes.update(learnt)
