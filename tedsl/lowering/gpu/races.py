"""Accesses that different threads make to one element: ordered by a barrier, or refused.

The schedule has proved that no bound loop carries a dependence, as if its iterations met at its
end. Threads meet only at barriers, and blocks never do.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import combinations_with_replacement, product

from tedsl import poly
from tedsl.ir import (
    ZERO,
    Allocate,
    Atomic,
    Barrier,
    Block,
    Buffer,
    Compare,
    Expr,
    For,
    If,
    Let,
    Load,
    LoopKind,
    Node,
    Stmt,
    Store,
    Var,
    any_of,
    block,
    new_var,
    substitute,
    walk,
    within,
)
from tedsl.lang.definition import accesses, same
from tedsl.lowering.gpu.nodes import Cooperative, is_statement
from tedsl.schedule.state import RefusalError


@dataclass(frozen=True)
class _Place:
    """A point of a launch: the loops of its stage that are bound there, and what holds."""

    axes: Mapping[LoopKind, Var] = field(default_factory=dict)
    conditions: tuple[Expr, ...] = ()
    stage: Stmt | None = None
    """The innermost cooperative stage."""


@dataclass(frozen=True, eq=False)
class _Access:
    element: Load
    verb: str
    place: _Place
    by_all: bool
    """Whether all threads make it. Otherwise, along an axis that no loop is bound to, the first."""
    by_owner: bool
    """Whether it belongs to a compute's own stores, where one thread has each element."""

    def may_clash(self, other: "_Access") -> bool:
        verbs = {self.verb, other.verb}
        return self.element.buffer is other.element.buffer and verbs not in ({"reads"}, {"updates"})


@dataclass
class _Part:
    """A statement with its barriers, and its accesses before the first and after the last."""

    stmt: Stmt
    head: list[_Access]
    tail: list[_Access]
    waits: bool = False
    """Whether it always passes a barrier."""


class Races:
    """The accesses of one launch to the memory that it writes, and that its threads all see."""

    def __init__(
        self,
        body: Stmt,
        extents: Mapping[LoopKind, Expr],
        private: Collection[Buffer],
        owned: Collection[Buffer],
    ) -> None:
        """`extents` has each axis with more than one value. Computes store the `owned` buffers."""
        stores = [node for node in walk(body, enter=is_statement) if isinstance(node, Store)]
        self._written = {x.buffer for store in stores for x in store.targets}.difference(private)
        self._body, self._extents, self._owned = body, extents, owned
        self._threads = {kind for kind in extents if kind.is_thread}
        self._all: list[_Access] = []
        self.with_barriers = self._ordered(body, _Place()).stmt

    def _ordered(self, stmt: Stmt, place: _Place) -> _Part:
        match stmt:
            case Block(stmts):
                return self._sequence([self._ordered(each, place) for each in stmts], place)
            case Cooperative(body):
                blocks = {kind: var for kind, var in place.axes.items() if kind.is_block}
                part = self._ordered(body, _Place(blocks, place.conditions, stmt))
                return replace(part, stmt=Cooperative(part.stmt))
            case For(var, start, stop, body, kind):
                axes = {**place.axes, kind: var} if kind.is_bound else place.axes
                inside = _Place(axes, (*place.conditions, within(var, start, stop)), place.stage)
                part = self._after([start, stop], self._ordered(body, inside), place)
                if not kind.is_bound and self._conflict(part.tail, part.head, place):
                    part = replace(part, stmt=block([part.stmt, Barrier()]), tail=[])
                return replace(part, stmt=stmt.replace(body=part.stmt), waits=False)
            case If(condition, then):
                inside = replace(place, conditions=(*place.conditions, condition))
                part = self._after([condition], self._ordered(then, inside), place)
                return replace(part, stmt=If(condition, part.stmt), waits=False)
            case Let(_, _, body) | Allocate(_, _, body):
                part = self._after(stmt.children[:-1], self._ordered(body, place), place)
                return replace(part, stmt=stmt.replace(body=part.stmt))
        found = list(self._of_store(stmt, place)) if isinstance(stmt, Store) else []
        self._all += found
        return _Part(stmt, found, found)

    def _after(self, heading: Collection[Node], body: _Part, place: _Place) -> _Part:
        """A body, after the expressions that all threads evaluate before it."""
        found = [x for root in heading for x in self._reads(root, place, True, ())]
        self._all += found
        part = self._sequence([_Part(block([]), found, found), body], place)
        return replace(part, tail=[*part.tail, *found])

    def _sequence(self, parts: list[_Part], place: _Place) -> _Part:
        whole = _Part(block([]), [], [])
        for part in parts:
            if self._conflict(whole.tail, part.head, place):
                whole = _Part(block([whole.stmt, Barrier()]), whole.head, [], True)
            whole = _Part(
                block([whole.stmt, part.stmt]),
                whole.head if whole.waits else whole.head + part.head,
                part.tail if part.waits else whole.tail + part.tail,
                whole.waits or part.waits,
            )
        return whole

    def _of_store(self, store: Store, place: _Place) -> Iterator[_Access]:
        targets = [target for target in store.targets if target.buffer in self._written]
        own = [target.buffer for target in targets if target.buffer in self._owned]
        verb = "updates" if isinstance(store, Atomic) else "writes"
        yield from (_Access(target, verb, place, False, target.buffer in own) for target in targets)
        for root in (*store.values, *(index for x in store.targets for index in x.indices)):
            found = self._reads(root, place, not targets, own)
            yield from (x for x in found if verb == "writes" or x.element not in targets)

    def _reads(
        self, root: Node, place: _Place, by_all: bool, own: Collection[Buffer]
    ) -> Iterator[_Access]:
        for each in accesses(root, lambda load: load.buffer in self._written, place.conditions):
            inside = replace(place, conditions=each.conditions)
            yield _Access(each.load, "reads", inside, by_all, each.load.buffer in own)

    def _conflict(self, earlier: list[_Access], later: list[_Access], place: _Place) -> bool:
        """Whether two threads may meet at an element, unless the loops around rule that out."""
        for pair in product(earlier, later) if self._threads else ():
            if pair[0].may_clash(pair[1]):
                if any(access.place.stage is not place.stage for access in pair):
                    return True
                spread = {x for y in pair for x in self._threads if y.by_all or x in y.place.axes}
                if not all(access.by_owner for access in pair) and not spread <= place.axes.keys():
                    return True
        return False

    def refuse_between_blocks(self, shared: Collection[Buffer]) -> None:
        """Only the loops over blocks that nothing repeats or precedes are proved already."""
        unproved, stmt = {kind for kind in self._extents if kind.is_block}, self._body
        while isinstance(stmt, If | Allocate) or (isinstance(stmt, For) and stmt.kind.is_bound):
            unproved -= {stmt.kind} if isinstance(stmt, For) else set()
            stmt = stmt.then if isinstance(stmt, If) else stmt.body
        seen = [access for access in self._all if access.element.buffer not in shared]
        for first, second in combinations_with_replacement(seen if unproved else (), 2):
            if first.may_clash(second) and not (first.by_owner and second.by_owner):
                self._refuse_race(first, second, sorted(unproved, key=lambda kind: kind.value))

    def _refuse_race(self, first: _Access, second: _Access, axes: list[LoopKind]) -> None:
        (one, at_one, known), (other, at_other, also) = (
            self._instance(x, axes) for x in (first, second)
        )
        apart = any_of(*(Compare("ne", *pair) for pair in zip(one, other, strict=True)))
        conditions = [*known, *also, apart, same(at_one, at_other)]
        if witness := poly.find_witness(conditions, [*one, *other, *at_one]):

            def named(indices: list[Expr]) -> str:
                pairs = zip(axes, indices, strict=True)
                return ", ".join(f"{x.value}={witness.values.get(n, '?')}" for x, n in pairs)

            index = ", ".join(str(witness.values.get(x, x)) for x in at_one)
            raise RefusalError(
                f"block {named(one)} {first.verb} {first.element.buffer.name}[{index}], which "
                f"block {named(other)} {'' if witness.certain else 'perhaps '}{second.verb}, and "
                "the blocks of one launch cannot wait for each other",
                "keep the loops over blocks together, inside any loop that carries a dependence",
            )

    def _instance(
        self, access: _Access, axes: list[LoopKind]
    ) -> tuple[list[Expr], tuple[Expr, ...], list[Expr]]:
        """One execution of an access, in new variables: its block, its index, and what holds."""
        place, conditions, blocks = access.place, list(access.place.conditions), list[Expr]()
        for kind in axes:
            blocks.append(place.axes.get(kind) or (new_var("block") if access.by_all else ZERO))
            conditions.append(within(blocks[-1], ZERO, self._extents[kind]))
        inner = access.element.variables.union(*(x.variables for x in conditions))
        fresh = {x: new_var(x.name, x.kind, x.dtype) for x in inner - self._body.variables}
        blocks, conditions = ([substitute(x, fresh) for x in xs] for xs in (blocks, conditions))
        return blocks, substitute(access.element, fresh).indices, conditions
