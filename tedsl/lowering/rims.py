"""Loads at the rims of a border, where an index is affine only in pieces."""

from tedsl.arith import Facts, exact, polynomial, simplify
from tedsl.ir import (
    TRUE,
    ZERO,
    Binary,
    Compare,
    Const,
    Expr,
    For,
    Load,
    LoopKind,
    Node,
    Select,
    Stmt,
    Store,
    Unary,
    dtypes,
    replace_nodes,
    rewrite,
    rewrite_reads,
    substitute,
    walk,
)

_MOST_PIECES = 4
_LARGEST_STRIDE = 4


def split_gathers(program: Stmt) -> Stmt:
    """Make a gather a few masked loads, one for each piece of its index.

        A[min(o * 8 + i, n - 1)]        ->      A[o * 8 + i] if o * 8 + i <= n - 1 else A[n - 1]

    Runs after `flatten` and `unroll_loops`, so that what is constant in each lane is known.
    """

    def rule(loop: Node) -> Node | None:
        if not isinstance(loop, For) or loop.kind is not LoopKind.VECTOR:
            return None
        pieces = _Pieces(loop)

        def in_store(node: Node) -> Node | None:
            if not isinstance(node, Store):
                return None
            return node.replace(values=tuple(rewrite_reads(x, pieces.of) for x in node.values))

        return rewrite(loop, in_store, lambda node: isinstance(node, Stmt))

    return rewrite(program, rule, lambda node: isinstance(node, Stmt))


class _Pieces:
    def __init__(self, loop: For) -> None:
        self._lane, self._lanes = loop.var, exact(loop.stop).constant
        self._facts = Facts().inside(loop.var, loop.start, loop.stop)
        self._left, self._needs = 0, list[Expr]()

    def of(self, load: Node) -> Expr | None:
        if not isinstance(load, Load) or load.indices[0].reads or self._is_affine(load.indices[0]):
            return None
        self._left, self._needs = _MOST_PIECES, []
        result = self._split(load, self._facts)
        for condition in self._needs if result else ():
            result = result and Select(condition, result, load)
        return result

    def _is_affine(self, index: Expr) -> bool:
        """What depends on the lane alone is a constant in each, and counts as affine."""
        atoms = (x for x in polynomial(index).atoms() if self._lane in x.variables)
        return all(atom.variables == {self._lane} for atom in atoms)

    def _stride(self, index: Expr) -> int | None:
        return polynomial(index).collect(self._lane)[0].value if self._is_affine(index) else None

    def _split(self, load: Load, facts: Facts) -> Expr | None:
        (index,) = load.indices
        if self._is_affine(index):
            self._left, stride = self._left - 1, self._stride(index)
            is_dense = stride is not None and abs(stride) <= _LARGEST_STRIDE
            return load if is_dense and self._left >= 0 else None
        moving = walk(index, enter=lambda x: self._lane in x.variables and len(x.variables) > 1)
        for node in reversed(list(moving)):
            if cases := self._cases(node):
                test, branches = cases[0], []
                for holds, piece in zip((True, False), cases[1:], strict=True):
                    known = facts.given(test, holds)
                    at = simplify(replace_nodes(index, {node: piece}), known)
                    if (branch := self._split(Load(load.buffer, (at,)), known)) is None:
                        return None
                    branches.append(branch)
                return Select(test, branches[0], branches[1])
        return None

    def _cases(self, node: Node) -> tuple[Compare, Expr, Expr] | None:
        """An affine test, and what the node is where that holds and where not."""
        if not isinstance(node, Expr) or node.dtype != dtypes.INDEX:
            return None
        match node:
            case Select(Compare() as test, a, b) if test.a.dtype == dtypes.INDEX:
                pass
            case Binary("min" | "max" as op, a, b):
                test = Compare("le", a, b) if op == "min" else Compare("le", b, a)
            case Unary("abs", a):
                test, b = Compare("le", ZERO, a), ZERO - a
            case Binary("mod", index, period) if self._lane not in period.variables:
                return self._wrapping(index, period)
            case _:
                return None
        return (test, a, b) if self._is_affine(test.a) and self._is_affine(test.b) else None

    def _wrapping(self, index: Expr, period: Expr) -> tuple[Compare, Expr, Expr] | None:
        """A vector that is no longer than a period passes its end once at most."""
        stride, lane = self._stride(index), self._lane
        rest = polynomial(index).collect(lane)[1]
        if not stride or not exact(index).is_moderate or lane in rest.expr().variables:
            return None
        short = simplify(Compare("le", Const(abs(stride) * self._lanes), period))
        if isinstance(short, Const) and short is not TRUE:
            return None
        if short is not TRUE and short not in self._needs:
            self._needs.append(short)
        phase = simplify(substitute(index, {lane: ZERO}) % period) + lane * stride
        if stride > 0:
            return Compare("lt", phase, period), phase, phase - period
        return Compare("le", ZERO, phase), phase, phase + period
