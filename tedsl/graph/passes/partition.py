"""Which operators share a kernel.

A value joins a group only if all of its consumers are in that group, so a group has one root,
holds whole diamonds, and never waits for itself. Whether it may join is decided edge by edge,
from the way each operator indexes its operands.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

from tedsl.graph.backend.access import Indexing, Kind, OpPattern
from tedsl.graph.ir.expr import Call, Constant, Expr, TupleGetItem, is_op_call
from tedsl.graph.ir.types import tensor_types
from tedsl.graph.passes.common import operands_of, pattern, typical_elements, widens
from tedsl.graph.passes.constants import Constants
from tedsl.graph.passes.products import BYTES
from tedsl.graph.typing.infer import tensor_type, type_of
from tedsl.ir import dtypes

_MOST_JOINS = 3  # Each one nests the group's sizes and indices deeper.
_MOST_FIELDS = 16  # Each field that is fused apart traces the whole call again.
_LONGEST_CHAIN = 8  # How many groups may lie between the products of an attention.


@dataclass(eq=False)
class Unit:
    """A call to an operator, or one field of such a call."""

    node: Expr
    call: Call
    pattern: OpPattern
    consumers: list[tuple[Unit, Indexing]]
    decodes: bool
    is_shared: bool
    """Whether it must go on existing as a value of its own."""
    group: FusionGroup = field(init=False)
    producers: list[Unit] = field(default_factory=list)
    tail_of: Unit | None = None
    """The last contraction that it is, or follows by element-wise steps alone."""
    is_narrowest: bool = True
    """Whether no value between that contraction and it has a smaller dtype."""
    keeps_rows: bool = True
    """Whether it reaches its group's root by element-wise steps and cheap transposes alone."""

    @property
    def is_elementwise(self) -> bool:
        uses = set(self.pattern.uses)
        plain = Indexing.ELEMENTWISE in uses and uses.isdisjoint(
            [Indexing.INJECTIVE, Indexing.REUSED]
        )
        return plain and self.pattern.kind <= Kind.MAP and not self.pattern.view

    @property
    def feeds_elementwise(self) -> bool:
        return all(use is Indexing.ELEMENTWISE and c.is_elementwise for c, use in self.consumers)

    @property
    def destination(self) -> FusionGroup | None:
        """The only group that its own can join, if it is a root."""
        groups = {consumer.group for consumer, _ in self.consumers}
        is_free = self.group.root is self and not self.is_shared
        return groups.pop() if is_free and len(groups) == 1 else None


class FusionGroup:
    def __init__(self, root: Unit) -> None:
        self.root, self.units = root, [root]
        self.kind, self.rows = root.pattern.kind, root.pattern.rows
        self.joins = int(root.pattern.joins)
        root.group = self

    def has_room_for(self, other: FusionGroup, largest: int) -> bool:
        few_joins = self.joins + other.joins <= _MOST_JOINS
        return few_joins and len(self.units) + len(other.units) <= largest

    def absorb(self, other: FusionGroup) -> None:
        self.kind, self.rows = max(self.kind, other.kind), self.rows | other.rows
        self.units += other.units
        self.joins += other.joins
        keeps_rows = _keeps_rows(other.root.consumers)
        for unit in other.units:
            unit.group, unit.keeps_rows = self, keeps_rows


def _keeps_rows(edges: list[tuple[Unit, Indexing]]) -> bool:
    return all(
        c.keeps_rows
        and not c.pattern.view
        and (use is Indexing.ELEMENTWISE or c.pattern.keeps_rows)
        for c, use in edges
    )


def partition(
    uses: dict[Expr, list[Expr]], constants: Constants, largest: int
) -> tuple[dict[Expr, Unit], set[Expr]]:
    """Each call's unit, in its group; and the nodes that remain values of their own."""
    units, shared = _units(uses, constants)
    _mark_tails(list(units.values())[::-1])
    # Tails come first: one is free in a contraction, but would be read twice by, say, a norm.
    for may_join in (_is_tail, _is_worth_fusing):
        for unit in units.values():
            group = unit.destination
            if group and group.has_room_for(unit.group, largest) and may_join(unit, group):
                group.absorb(unit.group)
    for unit in units.values():
        chain = _attention_before(unit, constants)
        if len(unit.group.units) + sum(len(group.units) for group in chain) <= largest:
            for group in chain:
                unit.group.absorb(group)
    return units, shared


def decodes(node: Expr, constants: Constants) -> bool:
    """Whether a node widens integers or a weight, which is cheaper than to store them wide.

    So is the statement of a weight's range, which only its reader has a use for.
    """
    if is_op_call(node, "clip") and isinstance(node.args[0], Constant):
        return dtypes.is_integer(tensor_type(node).dtype)
    is_integer = widens(node) and dtypes.is_integer(tensor_type(node).dtype)
    return is_integer or constants.is_decoded(node)


def _units(
    uses: dict[Expr, list[Expr]], constants: Constants
) -> tuple[dict[Expr, Unit], set[Expr]]:
    """The units, consumers first, and the nodes that must go on existing as values of their own."""
    depth: dict[Expr, int] = {}
    for node in uses:
        depth[node] = 1 + max((depth[child] for child in node.children), default=0)
    # Of two contractions that meet in one tail, the one that is ready last should get it.
    order = sorted(uses, key=depth.__getitem__)[::-1]
    units: dict[Expr, Unit] = {}
    consumers: dict[Expr, list[tuple[Unit, Indexing]]] = defaultdict(list)
    shared = {order[0]}
    for node in order:
        if node not in shared and node not in consumers:
            continue
        call = node.tuple_value if isinstance(node, TupleGetItem) else node
        if is_op_call(call) and (call is node or _splits(call, uses)):
            facts = decodes(node, constants), node in shared
            units[node] = unit = Unit(node, call, pattern(call), consumers[node], *facts)
            FusionGroup(unit)
            for consumer, _ in unit.consumers:
                consumer.producers.append(unit)
            for operand, use in zip(operands_of(call), unit.pattern.uses, strict=True):
                consumers[operand].append((unit, use))
        else:
            shared.update([node, *node.children])
    return units, shared


def _splits(call: Call, uses: dict[Expr, list[Expr]]) -> bool:
    """Whether each field that is used can be computed on its own, with no work done twice."""
    few = len(type_of(call).parts) <= _MOST_FIELDS
    return len(uses[call]) == 1 or (few and pattern(call).separable)


def _mark_tails(producers_first: list[Unit]) -> None:
    """Of two contractions that meet in one tail, the one that is ready last gets it."""
    places = {unit: n for n, unit in enumerate(producers_first)}
    narrowest: dict[Unit, int] = {}
    for unit in producers_first:
        own = sum(dtypes.itemsize(type.dtype) for type in tensor_types(type_of(unit.node)))
        heads = [x for x in unit.producers if x.tail_of and x.feeds_elementwise and not x.is_shared]
        if unit.pattern.kind is Kind.CONTRACTION:
            unit.tail_of, narrowest[unit] = unit, own
        elif heads:
            head = max(heads, key=lambda x: places[x.tail_of or x])
            unit.tail_of, narrowest[unit] = head.tail_of, min(own, narrowest[head])
            unit.is_narrowest = own == narrowest[unit]


def _is_tail(unit: Unit, group: FusionGroup) -> bool:
    if not unit.feeds_elementwise:
        return False
    if unit.tail_of and unit.is_narrowest and unit.tail_of is not group.root.tail_of:
        return False  # The other contraction keeps its own tail, up to the smallest value in it.
    is_first_contraction = unit.pattern.kind is Kind.CONTRACTION and group.kind <= Kind.MAP
    return unit.is_elementwise or is_first_contraction


def _is_worth_fusing(unit: Unit, group: FusionGroup) -> bool:
    producer = unit.group
    if Kind.OPAQUE in (producer.kind, group.kind) or group.root.pattern.view:
        return False
    if group.kind is Kind.CONTRACTION:
        # Arithmetic in an operand would be done again at each read.
        if unit.call.op.name == "layout_transform" and tensor_type(unit.node).dtype in BYTES:
            return unit.decodes  # A dot product needs its bytes to lie together in memory.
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


def _attention_before(product: Unit, constants: Constants) -> list[FusionGroup]:
    """The groups from a contraction's operand back to another contraction, if rows can stream.

    The rows that it sums over must be reduced on the way, and be needed nowhere else. A schedule
    then holds only a tile of them.
    """

    def multiplies_values(unit: Unit) -> bool:
        operands = operands_of(unit.call)
        is_product = unit.pattern.kind is Kind.CONTRACTION and len(operands) > 1
        return is_product and not any(x in constants for x in operands)

    def extended(chain: list[FusionGroup]) -> list[FusionGroup]:
        last = chain[-1]
        if last.kind >= Kind.CONTRACTION:
            reduced = {length for group in chain[:-1] for _, length in group.rows}
            products = [unit for unit in last.units if unit.pattern.kind >= Kind.CONTRACTION]
            fits = len(products) == 1 and multiplies_values(products[0])
            return chain if fits and reduced == summed else []
        size = typical_elements(last.root.node)
        for source in dict.fromkeys(x for unit in last.units for x in unit.producers):
            is_whole = source.destination is last and typical_elements(source.node) == size
            if (
                is_whole
                and len(chain) < _LONGEST_CHAIN
                and (found := extended([*chain, source.group]))
            ):
                return found
        return []

    if not multiplies_values(product):
        return []
    summed = {length for _, length in product.pattern.rows}
    starts = (x.group for x in product.producers if x.destination is product.group)
    return next(filter(None, (extended([group]) for group in starts)), [])
