"""Fusion: which operators share a kernel.

A value joins a group only if all of its consumers are in that group, so a group has one root,
holds whole diamonds, and never waits for itself. Whether it may join is decided edge by edge,
from the way each operator indexes its operands.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from tedsl.graph.backend.access import Indexing, Kind, OpPattern
from tedsl.graph.ir.expr import (
    GROUP,
    Call,
    Expr,
    Function,
    TupleGetItem,
    Var,
    is_group_call,
    is_op_call,
)
from tedsl.graph.ir.traverse import rebuilt, rewrite, substitute, users
from tedsl.graph.passes.common import (
    Constants,
    GraphPass,
    operands_of,
    pattern,
    widens,
    with_operands,
)
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import dtypes

LARGEST_GROUP = 64
"""In operators. The time to compile a group grows faster than its size."""
_MOST_JOINS = 3  # Each one nests the group's sizes and indices deeper.
_MOST_FIELDS = 16  # Each field that is fused apart traces the whole call again.


@dataclass(eq=False)
class _Node:
    """A call to an operator, or one field of such a call."""

    node: Expr
    call: Call
    pattern: OpPattern
    consumers: list[tuple[_Node, Indexing]]
    decodes: bool
    group: _Group = field(init=False)
    keeps_rows: bool = True
    """Whether it reaches its group's root by element-wise steps and cheap transposes alone."""

    @property
    def is_elementwise(self) -> bool:
        uses = set(self.pattern.uses)
        plain = Indexing.ELEMENTWISE in uses and uses.isdisjoint(
            [Indexing.INJECTIVE, Indexing.REUSED]
        )
        return plain and self.pattern.kind <= Kind.MAP and not self.pattern.view


class _Group:
    def __init__(self, root: _Node) -> None:
        self.root, self.units = root, [root]
        self.kind, self.rows = root.pattern.kind, root.pattern.rows
        self.joins = int(root.pattern.joins)
        root.group = self

    def has_room_for(self, other: _Group, largest: int) -> bool:
        few_joins = self.joins + other.joins <= _MOST_JOINS
        return few_joins and len(self.units) + len(other.units) <= largest

    def absorb(self, other: _Group) -> None:
        self.kind, self.rows = max(self.kind, other.kind), self.rows | other.rows
        self.units += other.units
        self.joins += other.joins
        keeps_rows = _keeps_rows(other.root.consumers)
        for unit in other.units:
            unit.group, unit.keeps_rows = self, keeps_rows


def _keeps_rows(edges: list[tuple[_Node, Indexing]]) -> bool:
    return all(
        c.keeps_rows
        and not c.pattern.view
        and (use is Indexing.ELEMENTWISE or c.pattern.keeps_rows)
        for c, use in edges
    )


@GraphPass
def fuse_ops(function: Expr, largest: int = LARGEST_GROUP) -> Expr:
    """Put every operator in a group: a call to a function marked Primitive, which is one kernel.

        a = nn.dense(x, w)              ->      fn(p, q, r) [Primitive] {
        b = nn.relu(a + bias)                       nn.relu(nn.dense(p, q) + r)
                                                }(x, w, bias)

    These are fused: element-wise and injective chains; producers into reductions; reductions over
    the same rows, with what lies between them; the element-wise tail of a contraction; and pure
    changes of index or widenings into its operands. A group has at most `largest` operators.
    """
    constants = Constants()
    function = _decoded_for_each_user(open_groups(function), constants)
    uses = users(function)
    units, shared = _units(uses, constants)
    # Tails come first: one is free in a contraction, but would be read twice by, say, a norm.
    for may_join in (_is_tail, _is_worth_fusing):
        for unit in units.values():
            groups = {consumer.group for consumer, _ in unit.consumers}
            if unit.group.root is unit and len(groups) == 1 and unit.node not in shared:
                (group,) = groups
                if group.has_room_for(unit.group, largest) and may_join(unit, group):
                    group.absorb(unit.group)

    members: dict[_Group, list[_Node]] = defaultdict(list)
    done: dict[Expr, Expr] = {}
    for node in uses:
        if node not in units:
            if node in shared:
                done[node] = rebuilt(node, [done[child] for child in node.children])
            continue
        unit = units[node]
        inside = [units[x].group for x in operands_of(unit.call) if x in units]
        if unit.pattern.view and unit.group not in inside:
            _Group(unit)  # On its own it costs nothing, and its consumers get simpler indices.
        members[unit.group].append(unit)
        if unit.group.root is unit:
            done[node] = _group_call(members.pop(unit.group), done)
    return done[function]


def open_groups(function: Expr) -> Expr:
    """Put the body of each group in the place of its call, so that a graph can be fused again."""

    def rule(node: Expr) -> Expr | None:
        if not is_group_call(node):
            return None
        return substitute(node.op.body, dict(zip(node.op.params, node.args, strict=True)))

    return rewrite(function, rule)


def _decodes(node: Expr, constants: Constants) -> bool:
    """Whether a node widens integers or a weight, which is cheaper than to store them wide."""
    is_integer = widens(node) and dtypes.is_integer(tensor_type(node).dtype)
    return is_integer or constants.is_decoded(node)


def _decoded_for_each_user(function: Expr, constants: Constants) -> Expr:
    """Each user of a narrow value widens it for itself."""
    decodes = partial(_decodes, constants=constants)

    def copied(value: Expr) -> Expr:
        if not constants.is_decoded(value):
            return value.with_children(value.children) if decodes(value) else value
        return rewrite(value, lambda node: node.with_children(node.children), constants.is_decoded)

    def rule(node: Expr) -> Expr | None:
        if not is_op_call(node) or constants.is_decoded(node):
            return None
        multiplies = pattern(node).kind is Kind.CONTRACTION
        needed = any(map(decodes if multiplies else constants.is_decoded, operands_of(node)))
        return with_operands(node, copied) if needed else None

    return rewrite(function, rule)


def _units(
    uses: dict[Expr, list[Expr]], constants: Constants
) -> tuple[dict[Expr, _Node], set[Expr]]:
    """The units, consumers first, and the nodes that must go on existing as values of their own."""
    depth: dict[Expr, int] = {}
    for node in uses:
        depth[node] = 1 + max((depth[child] for child in node.children), default=0)
    # Of two contractions that meet in one tail, the one that is ready last should get it.
    order = sorted(uses, key=depth.__getitem__)[::-1]
    units: dict[Expr, _Node] = {}
    consumers: dict[Expr, list[tuple[_Node, Indexing]]] = defaultdict(list)
    shared = {order[0]}
    for node in order:
        if node not in shared and node not in consumers:
            continue
        call = node.tuple_value if isinstance(node, TupleGetItem) else node
        if is_op_call(call) and (call is node or _splits(call, uses)):
            decodes = _decodes(node, constants)
            units[node] = unit = _Node(node, call, pattern(call), consumers[node], decodes)
            _Group(unit)
            for operand, use in zip(operands_of(call), unit.pattern.uses, strict=True):
                consumers[operand].append((unit, use))
        else:
            shared.update([node, *node.children])
    return units, shared


def _splits(call: Call, uses: dict[Expr, list[Expr]]) -> bool:
    """Whether each field that is used can be computed on its own, with no work done twice."""
    few = len(type_of(call).parts) <= _MOST_FIELDS
    return len(uses[call]) == 1 or (few and pattern(call).separable)


def _is_tail(unit: _Node, group: _Group) -> bool:
    if not all(use is Indexing.ELEMENTWISE and c.is_elementwise for c, use in unit.consumers):
        return False
    if group.kind <= Kind.MAP:
        return unit.is_elementwise or unit.pattern.kind is Kind.CONTRACTION
    # The group has its contraction, and another one should keep its own tail.
    calls = [x for x in operands_of(unit.call) if is_op_call(x)]
    return unit.is_elementwise and all(pattern(x).kind is not Kind.CONTRACTION for x in calls)


def _is_worth_fusing(unit: _Node, group: _Group) -> bool:
    producer = unit.group
    if Kind.OPAQUE in (producer.kind, group.kind) or group.root.pattern.view:
        return False
    if group.kind is Kind.CONTRACTION:
        # Arithmetic in an operand would be done again at each read.
        if unit.pattern.view:
            return unit.decodes or _reshapes_a_broadcast(unit.call)
        return all(x.decodes or x.pattern.kind is Kind.MOVE for x in producer.units)
    if producer.kind is Kind.CONTRACTION:
        return group.kind <= Kind.MAP and _keeps_rows(unit.consumers)
    if any(use is Indexing.REUSED for _, use in unit.consumers):
        return producer.kind is Kind.MOVE
    return not producer.rows or not group.rows or producer.rows == group.rows


def _reshapes_a_broadcast(view: Call) -> bool:
    """As when heads share keys. The view's harder indices cost less than the copies would."""
    source = view.args[0]
    while is_op_call(source) and pattern(source).view:
        source = source.args[0]
    if not is_op_call(source) or pattern(source).kind is not Kind.MOVE:
        return False
    return Indexing.BROADCAST in pattern(source).uses


def _group_call(units: list[_Node], done: dict[Expr, Expr]) -> Call:
    """The call that stands for a group. `done` has the new form of everything before it."""
    inner: dict[Expr, Expr] = {}
    params: dict[Expr, Var] = {}

    def inside(operand: Expr) -> Expr:
        if operand not in inner:
            inner[operand] = params[operand] = Var(f"p{len(params)}", type_of(operand))
        return inner[operand]

    for unit in units:
        call = with_operands(unit.call, inside)
        inner[unit.node] = call if unit.node is unit.call else unit.node.with_children([call])
    group = Function(params.values(), inner[units[-1].node], attrs=GROUP)
    return Call(group, [done[operand] for operand in params])
