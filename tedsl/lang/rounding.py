"""Where a formula rounds. That is decided on each formula alone, so no schedule changes it."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import TypeGuard, cast

from tedsl.ir import (
    Binary,
    Cast,
    Compare,
    Const,
    DataSize,
    Expr,
    Node,
    Reduced,
    Reduction,
    Select,
    Unary,
    Var,
    all_of,
    dtypes,
    new_var,
    rewrite,
    rewrite_reads,
    substitute,
    walk,
)
from tedsl.ir.traverse import N

_WIDE = "float32"
_MOST_FACTORS = 64


def _is_narrow(node: Node) -> TypeGuard[Expr]:
    return isinstance(node, Expr) and dtypes.is_narrow_float(node.dtype)


def _is_float(node: Node, *ops: str) -> TypeGuard[Binary]:
    return isinstance(node, Binary | Unary) and node.op in ops and dtypes.is_float(node.dtype)


def added_fields(reduction: Reduction) -> list[int]:
    """The fields that are plain sums of their sources, which nothing else looks at."""
    return [
        n
        for n, (total, item) in enumerate(zip(reduction.state, reduction.operands, strict=False))
        if reduction.step[n] in (total + item, item + total)
        and sum(item in step.variables for step in reduction.step) == 1
    ]


def rounds_its_steps(reduction: Reduction) -> bool:
    """Whether its terms may come in any order, and that order changes the rounding."""
    steps = walk(*reduction.step) if reduction.operands else ()
    return any(_is_float(node, "add", "sub", "mul", "fused_mul", "div") for node in steps)


def fuse_products(root: N) -> N:
    """Mark whole powers, and the products that a fused multiply-add may leave unrounded.

        a * b + c       c - a * b       sum(a[k] * b[k] for k in ...)

    Not `a * b - c`, a product that the formula uses twice, or any in a sum that subtracts one
    product from another: each may be meant to cancel against a rounded copy of itself.
    """

    def inside(node: Node) -> Node | None:
        if not isinstance(node, Reduction):
            return None
        node = _skipping_zeros(node)
        return _fused(node, [node.sources[n] for n in added_fields(node)])

    return _fused(rewrite_reads(_whole_powers(root), inside), [])


def _whole_powers(root: N) -> N:
    """Mark the powers that are done as products. A schedule may make other exponents constant."""

    def rule(node: Node) -> Node | None:
        match node:
            case Binary("pow", _, Const(float(n))) if n.is_integer() and abs(n) <= _MOST_FACTORS:
                return node.replace(op="powi")
        return None

    return rewrite(root, rule, lambda node: not isinstance(node, DataSize))


def _skipping_zeros(reduction: Reduction) -> Reduction:
    """A mask on indices becomes `where`, so that the sum meets the product, and skips the rest.

    sum(a * b if k <= i else 0)     ->      sum(a * b for ... if k <= i)
    """
    match reduction.sources:
        case (Select(test, term, Const(0)),) if not test.reads:
            pass
        case (Select(test, Const(0), term),) if not test.reads:
            test = Unary("not", test)
        case _:
            return reduction
    if not added_fields(reduction) or any(var.kind == "data" for var in test.variables):
        return reduction
    return reduction.replace(where=all_of(reduction.where, test), sources=(term,))


def _fused(root: N, summed: Collection[Expr]) -> N:
    """`fuse_products` for what lies outside inner reductions. `root` adds up those in `summed`."""

    def own(node: Node) -> bool:
        # A size stays the node that shapes name.
        return node is root or not isinstance(node, Reduction | DataSize)

    nodes = list(walk(root, enter=own))
    if not any(_is_float(node, "mul") for node in nodes):
        return root
    uses = Counter(child for node in nodes for child in node.children)
    mixed, chosen = _mixed_sums(nodes), set[Node]()

    def choose(terms: Sequence[Expr]) -> None:
        products = [x for x in terms if _is_float(x, "mul") and not _is_narrow(x)]
        chosen.update([product for product in products if uses[product] == 1][:1])

    for term in summed:
        choose([term])
    for node in nodes:
        if _is_float(node, "add", "sub") and node not in mixed:
            choose([node.b, node.a] if node.op == "add" else [node.b])

    done: dict[Node, Node] = {}
    for node in nodes:
        new = node
        if any(child in done for child in node.children):
            new = node.map_children(lambda child: done.get(child, child))
        if node in chosen:
            new = new.replace(op="fused_mul")
        if new is not node:
            done[node] = new
    return cast(N, done.get(root, root))


def _mixed_sums(nodes: Sequence[Node]) -> set[Node]:
    """Every addition in a chain of them that holds products of both signs. Children come first."""
    signs: dict[Node, set[int]] = {}
    for node in nodes:
        if _is_float(node, "mul"):
            signs[node] = {(-1) ** sum(_is_float(factor, "neg") for factor in node.children)}
        elif _is_float(node, "add", "sub", "neg"):
            *first, last = (signs.get(child, set()) for child in node.children)
            signs[node] = set().union(*first, last if node.op == "add" else {-x for x in last})
    mixed = {node for node in signs if len(signs[node]) == 2}
    for node in reversed(nodes):
        if node in mixed:
            mixed.update(x for x in node.children if _is_float(x, "add", "sub", "neg"))
    return mixed


def widen_reductions(root: N) -> N:
    """Make each reduction of narrow floats work in float32, and round its result once.

    sum(a[k] * b[k])        ->      float16(sum(float32(a[k]) * float32(b[k])))
    """
    wide: dict[Reduction, Reduction | None] = {}

    def rule(node: Node) -> Node | None:
        if not isinstance(node, Reduced):
            return None
        if node.reduction not in wide:
            wide[node.reduction] = _widened(node.reduction)
        if (reduction := wide[node.reduction]) is None:
            return None
        result = Reduced(reduction, node.index)
        return Cast(result, node.dtype) if _is_narrow(node) else result

    return rewrite_reads(root, rule)


def _widened(reduction: Reduction) -> Reduction | None:
    """None for a fold, whose steps are element-wise, and where no step rounds, as in a maximum."""
    carried = (*reduction.state, *reduction.operands)
    if not reduction.operands or not any(map(_is_narrow, carried)):
        return None
    steps = list(walk(*reduction.step))
    rounds = (x for x in steps if isinstance(x, Binary | Unary) and x.op not in ("min", "max"))
    if not any(map(_is_narrow, rounds)):
        return None
    fresh = {v: new_var(v.name, v.kind, _WIDE) for v in carried if _is_narrow(v)}
    summed = [reduction.sources[n] for n in added_fields(reduction)]

    def source(value: Expr) -> Expr:
        if value in summed and _is_narrow(value) and _is_float(value, "mul"):
            return _as_wide(value.a) * _as_wide(value.b)  # Exact, so it is as if it were fused.
        return _as_wide(value)

    def step(value: Expr) -> Expr:
        done: dict[Node, Expr] = dict(fresh.items())
        for node in walk(value, enter=lambda x: not x.variables.isdisjoint(carried)):
            if isinstance(node, Binary | Compare | Unary | Select):
                done[node] = node.map_children(lambda x: _as_wide(done.get(x, x)))
            elif isinstance(node, Cast):
                dtype = _WIDE if _is_narrow(node) else node.dtype
                done[node] = Cast(done.get(node.value, node.value), dtype)
            elif isinstance(node, Expr) and not isinstance(node, Var):
                done[node] = substitute(node, {v: Cast(fresh[v], v.dtype) for v in fresh})
        return _as_wide(done.get(value, value))

    return reduction.replace(
        state=tuple(fresh.get(var, var) for var in reduction.state),
        init=tuple(map(_as_wide, reduction.init)),
        operands=tuple(fresh.get(var, var) for var in reduction.operands),
        sources=tuple(map(source, reduction.sources)),
        step=tuple(map(step, reduction.step)),
    )


def _as_wide(value: Expr) -> Expr:
    if not _is_narrow(value):
        return value
    return Const(value.value, _WIDE) if isinstance(value, Const) else Cast(value, _WIDE)
