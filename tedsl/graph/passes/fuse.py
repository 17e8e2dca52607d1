"""Fusion: rewriting a graph so that each group of `partition` is one call."""

from collections import defaultdict
from functools import partial

from tedsl.graph.backend.access import Kind
from tedsl.graph.ir.expr import GROUP, Call, Expr, Function, Var, is_group_call, is_op_call
from tedsl.graph.ir.traverse import rebuilt, rewrite, substitute, users
from tedsl.graph.passes.common import GraphPass, operands_of, pattern, with_operands
from tedsl.graph.passes.constants import Constants
from tedsl.graph.passes.partition import FusionGroup, Unit, decodes, partition
from tedsl.graph.typing.infer import type_of

LARGEST_GROUP = 64
"""In operators. The time to compile a group grows faster than its size."""


@GraphPass
def fuse_ops(function: Expr, largest: int = LARGEST_GROUP) -> Expr:
    """Put every operator in a group: a call to a function marked Primitive, which is one kernel.

        a = nn.dense(x, w)              ->      fn(p, q, r) [Primitive] {
        b = nn.relu(a + bias)                       nn.relu(nn.dense(p, q) + r)
                                                }(x, w, bias)

    These are fused: element-wise and injective chains; producers into reductions; reductions over
    the same rows, with what lies between them; the element-wise tail of a contraction; pure changes
    of index or widenings into its operands; and two contractions with reductions of rows between
    them, as in attention. A group has at most `largest` operators.
    """
    constants = Constants()
    function = _decoded_for_each_user(open_groups(function), constants)
    uses = users(function)
    units, shared = partition(uses, constants, largest)
    members: dict[FusionGroup, list[Unit]] = defaultdict(list)
    done: dict[Expr, Expr] = {}
    for node in uses:
        if node not in units:
            if node in shared:
                done[node] = rebuilt(node, [done[child] for child in node.children])
            continue
        unit = units[node]
        inside = [units[x].group for x in operands_of(unit.call) if x in units]
        if unit.pattern.view and unit.group not in inside:
            FusionGroup(unit)  # On its own it costs nothing, and its consumers get simpler indices.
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


def _decoded_for_each_user(function: Expr, constants: Constants) -> Expr:
    """Each user of a narrow value widens it for itself."""
    is_narrow = partial(decodes, constants=constants)

    def copied(value: Expr) -> Expr:
        if not constants.is_decoded(value):
            return value.with_children(value.children) if is_narrow(value) else value
        return rewrite(value, lambda node: node.with_children(node.children), constants.is_decoded)

    def rule(node: Expr) -> Expr | None:
        if not is_op_call(node) or constants.is_decoded(node):
            return None
        multiplies = pattern(node).kind is Kind.CONTRACTION
        needed = any(map(is_narrow if multiplies else constants.is_decoded, operands_of(node)))
        return with_operands(node, copied) if needed else None

    return rewrite(function, rule)


def _group_call(units: list[Unit], done: dict[Expr, Expr]) -> Call:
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
