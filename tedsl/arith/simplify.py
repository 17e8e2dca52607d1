"""The expression simplifier. Index arithmetic is put in normal form; floats are only folded."""

from typing import Any, cast
from weakref import ref

from tedsl.arith.broadcasts import (
    broadcast_of,
    broadcast_sizes,
    collapsed,
    is_broadcast,
    tested_size,
)
from tedsl.arith.division import divide, min_or_max, recombine
from tedsl.arith.facts import Facts, negated
from tedsl.arith.polynomial import (
    Polynomial,
    combine,
    is_arithmetic,
    polynomial,
)
from tedsl.ir import (
    FALSE,
    ONE,
    TRUE,
    Binary,
    Cast,
    Checked,
    Compare,
    Const,
    DataSize,
    Expr,
    Load,
    Node,
    Range,
    Recursive,
    Reduction,
    Reinterpret,
    Select,
    Store,
    Unary,
    Var,
    dtypes,
    find,
    substitute,
    unwind,
)
from tedsl.ir.evaluate import fold
from tedsl.ir.lifetimes import Memo
from tedsl.ir.traverse import N

_MOST_CONDITIONS = 24  # Deeper nests of selects learn nothing more, and so share their work.
_MOST_WAYS = 8  # Sibling selects can reach one node under exponentially many conditions.
_OPERATIONS = Binary, Compare, Unary, Cast, Reinterpret

_settled: Memo[Node, None] = Memo()  # The nodes that no facts can simplify.
_without_facts: Memo[Node, ref[Node]] = Memo()


def simplify(node: N, facts: Facts | None = None) -> N:
    """An equal, simpler expression, given `facts`."""
    if facts:
        return _at_once(node, facts) or unwind(_visit(node, facts))
    if type(node) is Const or type(node) is Var:
        return node
    if not ((known := _without_facts.get(ref(node))) and (result := known())):
        _without_facts.put(node, ref(result := simplify(node, Facts())))
    return cast(N, result)


def _at_once(node: Any, facts: Facts) -> Any:
    """The simplified node, if no traversal is needed to find it. Most nodes are done here."""
    if (kind := type(node)) is Const or kind is DataSize:
        return node
    if kind is Var:
        return facts.values.get(node, node)
    if ref(node) in _settled and node.variables.isdisjoint(facts.values):
        return node
    return facts.memo.get(node)


def _visit(node: Any, facts: Facts) -> Recursive[Any]:
    if (result := _at_once(node, facts)) is None:
        facts = facts.concerning(node.variables)
        if result := facts.memo.get(node):
            return result
        result = facts.memo[node] = yield from _simplified(node, facts)
        if _is_settled(result):
            _settled.put(result, None)
    return result


def _is_settled(node: Node) -> bool:
    """Whether no facts could simplify further a node that has just been simplified."""
    if isinstance(node, Expr) and is_arithmetic(node):
        return all(isinstance(atom, Var) for atom in polynomial(node).atoms())
    if not isinstance(node, Load | Store | Cast | Reinterpret | Binary | Unary):
        return False
    parts = (isinstance(x, Const | Var) or ref(x) in _settled for x in node.children)
    return not (isinstance(node, Expr) and _is_index_operation(node)) and all(parts)


def _simplified(node: Node, facts: Facts) -> Recursive[Node]:
    if isinstance(node, Expr) and (is_arithmetic(node) or _is_index_operation(node)):
        return (yield _index(node, facts)).expr()
    match node:
        case Select() if is_broadcast(node):
            return (yield from _broadcast(node, facts))
        case Select():
            if outside := facts.outside_selects:
                ways = outside.memo["ways", node] = outside.memo.get(("ways", node), 0) + 1
                if ways > _MOST_WAYS:
                    return (yield _visit(node, outside))
            return (yield _select(collapsed(node), facts))
        case Checked(condition, failure, value):
            condition = yield _visit(condition, facts)
            value = yield _visit(value, facts)
            if condition is TRUE:
                return value
            return Checked(condition, (yield _visit(failure, facts)), value)
        case Reduction():
            return (yield _reduction(node, facts))
    done = {}
    for child in node.children:
        done[child] = _at_once(child, facts) or (yield _visit(child, facts))
    if any(old is not new for old, new in done.items()):
        node = node.map_children(done.__getitem__)
    return _local(node, facts) if isinstance(node, _OPERATIONS) else node


def _select(node: Select, facts: Facts) -> Recursive[Expr]:
    condition = yield _visit(node.condition, facts)
    if isinstance(condition, Const):
        return (yield _visit(node.a if condition.value else node.b, facts))
    a = yield _visit(node.a, _given(facts, condition, True))
    b = yield _visit(node.b, _given(facts, condition, False))
    if a is b and not condition.reads:
        return a
    return condition if (a, b) == (TRUE, FALSE) else Select(condition, a, b, node.eager)


def _broadcast(node: Select, facts: Facts) -> Recursive[Expr]:
    """The first of some sizes that is not 1, with each written once, or the text would double."""
    sizes: list[Expr] = []
    for size in broadcast_sizes(node):
        size = _at_once(size, facts) or (yield _visit(size, facts))
        # Those before it are 1 wherever it counts.
        if ones := {var: ONE for var in sizes if isinstance(var, Var) and var in size.variables}:
            if (yield _visit(substitute(size, ones), facts)) is ONE:
                continue
        test = Compare("ne", size, ONE)
        if (differs := _at_once(test, facts) or (yield _visit(test, facts))) is not FALSE:
            sizes.append(size)
        if differs is TRUE:
            break
    return broadcast_of(sizes)


def _given(facts: Facts, condition: Expr, holds: bool) -> Facts:
    if condition.reads or len(facts.conditions) >= _MOST_CONDITIONS:
        return facts
    if (condition, holds) not in facts.memo:
        inner = facts if _is_tangled(condition) else facts.given(condition, holds)
        facts.memo[condition, holds] = inner
        if inner is not facts:
            inner.outside_selects = facts.outside_selects or facts
    return facts.memo[condition, holds]


def _is_tangled(condition: Expr) -> bool:
    """Whether it tests the outcome of other selects, all of which its facts would simplify anew."""
    return not tested_size(condition) and len(find(Select, condition)) > 1


def _is_index_operation(node: Expr) -> bool:
    return (
        isinstance(node, Binary)
        and node.dtype == dtypes.INDEX
        and node.op in ("floordiv", "mod", "truncdiv", "truncmod", "min", "max")
    )


def _index(node: Expr, facts: Facts) -> Recursive[Polynomial]:
    if isinstance(node, Const | Var):
        return polynomial(facts.values.get(node, node) if isinstance(node, Var) else node)
    if not (is_arithmetic(node) or _is_index_operation(node)):
        return polynomial((yield _visit(node, facts)))
    facts = facts.concerning(node.variables)
    if (key := ("index", node)) in facts.memo:
        return facts.memo[key]
    assert isinstance(node, Binary | Unary)
    if is_arithmetic(node) and not node.reads:
        whole = polynomial(node)
        if not any(map(is_arithmetic, atoms := whole.atoms())):  # It is not too long a sum.
            changed = {}
            for atom in atoms:
                if (value := _at_once(atom, facts)) is None:
                    if (part := (yield _index(atom, facts))).lone_atom is not atom:
                        changed[atom] = part
                elif value is not atom:
                    changed[atom] = polynomial(value)
            facts.memo[key] = recombine(whole.substituted(changed) if changed else whole, facts)
            return facts.memo[key]
    a = yield _index(node.a, facts)
    b = (yield _index(node.b, facts)) if isinstance(node, Binary) else None
    if b is None or is_arithmetic(node):
        result = combine(node.op, a, b)
        if node.op == "add":
            result = recombine(result, facts)
    elif node.op in ("min", "max"):
        result = min_or_max(node.op, a, b, facts)
    elif node.op in ("floordiv", "mod") or all(facts.nonnegative(x.exact()) for x in (a, b)):
        result = divide(a, b, facts)[node.op.endswith("mod")]
    else:
        result = polynomial(fold(Binary(node.op, a.expr(), b.expr())))
    facts.memo[key] = result
    return result


def _reduction(node: Reduction, facts: Facts) -> Recursive[Reduction]:
    init, ranges, until, sources, step = [], [], [], [], []
    for value in node.init:
        init.append((yield _visit(value, facts)))
    for each in node.ranges:
        start, stop = (yield _visit(each.start, facts)), (yield _visit(each.stop, facts))
        ranges.append(Range(each.var, start, stop))
        facts = facts.inside(each.var, start, stop)
    where = yield _visit(node.where, facts)
    facts = _given(facts, where, True)
    for value in node.until:
        until.append((yield _visit(value, facts)))
        facts = _given(facts, until[-1], False)
    for value in node.sources:
        sources.append((yield _visit(value, facts)))
    for value in node.step:
        step.append((yield _visit(value, facts)))
    return node.replace(
        init=tuple(init),
        ranges=tuple(ranges),
        where=where,
        sources=tuple(sources),
        step=tuple(step),
        until=tuple(until),
    )


def _local(node: Expr, facts: Facts) -> Expr:
    """The rules for one operation whose operands are simplified."""
    match node := fold(node):
        case Compare(op, a, b) if a.dtype == dtypes.INDEX:
            return _compare(op, a, b, facts)
        case Binary("and" | "or" as op, a, b) if node.dtype == dtypes.BOOL:
            for side, other in ((a, b), (b, a)):
                if isinstance(side, Const):
                    return other if side.value == (op == "and") else side
            return a if a is b else node
        case Unary("not", Unary("not", inner)):
            return inner
        case Unary("not", Compare(_, a, _) as inner) if a.dtype == dtypes.INDEX:
            return negated(inner)
        case Cast(value, dtype) if value.dtype == dtype:
            return value
        case Cast(Select(condition, Const() as a, Const() as b), dtype):
            return Select(condition, fold(Cast(a, dtype)), fold(Cast(b, dtype)))
    return node


def _compare(op: str, a: Expr, b: Expr, facts: Facts) -> Expr:
    gap = polynomial(b).exact() - polynomial(a).exact()
    if op in ("eq", "ne"):
        if any(x.op == "ne" and {x.a, x.b} == {a, b} for x in facts.conditions):
            return Const(op == "ne", dtypes.BOOL)
        if facts.nonnegative(gap) and facts.nonnegative(-gap):
            return Const(op == "eq", dtypes.BOOL)
        if facts.nonnegative(gap - 1) or facts.nonnegative(-gap - 1):
            return Const(op == "ne", dtypes.BOOL)
        return Compare(op, a, b)
    slack = gap - (op == "lt")
    if facts.nonnegative(slack):
        return TRUE
    if facts.nonnegative(-slack - 1):
        return FALSE
    return at_least_zero(slack) if slack.is_moderate else Compare(op, a, b)


def at_least_zero(value: Polynomial) -> Expr:
    """`value >= 0` for a moderate value, written with positive terms on both sides."""
    small = Polynomial({m: -c for m, c in value.terms.items() if m and c < 0})
    large = Polynomial({m: c for m, c in value.terms.items() if m and c > 0})
    constant = value.constant
    if not small.terms:
        return fold(Compare("le", Const(-constant), large.expr()))
    if not large.terms or constant > 0:
        return Compare("lt", small.expr(), (large + constant + 1).expr())
    if constant == -1:
        return Compare("lt", small.expr(), large.expr())
    return Compare("le", (small - constant).expr(), large.expr())
