"""Proving that a nest of loops does what an intrinsic's description does.

The formulas must agree operation by operation. An input of the description stands for whatever the
nest has in its place, if that is one function of the input's indices, and fits its dtype.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, TypeAlias

from tedsl.arith import Facts, polynomial, simplify
from tedsl.arith.ranges import hull
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Expr,
    For,
    Intrinsic,
    Load,
    Node,
    Range,
    Select,
    Stmt,
    Store,
    Var,
    dtypes,
    find,
    loads,
    new_var,
    show,
    substitute,
)
from tedsl.lang.ranges import range_of
from tedsl.schedule.state import RefusalError

_COMMUTATIVE = ("add", "mul", "min", "max", "and", "or", "xor", "eq", "ne")
_PLAIN_NAMES = {"fused_mul": "mul", "powi": "pow"}
_MOST_STEPS = 5000
_WIDEST_COLUMN = 60


class Tile(Node):
    """The array that holds `value` at each point of `axes`."""

    axes: tuple[Range, ...]
    value: Expr

    def _derived(self) -> dict[str, Any]:
        return {"variables": self.variables.difference(axis.var for axis in self.axes)}


Tiles: TypeAlias = Mapping[Buffer, Tile]


def match(intrinsic: Intrinsic, loops: Sequence[Range], target: Load, value: Expr) -> list[Tile]:
    """What stands for the output and for each input, in `for loops: target = value`."""
    matcher = _Matcher(intrinsic)
    if (at := matcher.paired(loops, target)) is not None:
        written = substitute(target, at)
        for start in matcher.bound(intrinsic.target, written, {}):
            matcher.target = written
            for tiles in islice(matcher.same(intrinsic.value, substitute(value, at), start), 1):
                return [tiles[buffer] for buffer in intrinsic.buffers]
    own = _nest((*intrinsic.axes, *intrinsic.reduce), intrinsic.target, intrinsic.value)
    columns = {"the loops": _nest(loops, simplify(target), simplify(value)), intrinsic.name: own}
    raise RefusalError(f"{matcher.reason[1]}\n{_side_by_side(columns)}")


def _nest(loops: Sequence[Range], target: Load, value: Expr) -> Stmt:
    stmt: Stmt = Store((target,), (value,))
    for span in reversed(loops):
        stmt = For(span.var, span.start, span.stop, stmt)
    return stmt


def _side_by_side(columns: Mapping[str, Stmt]) -> str:
    """Or one above the other, if both are wide."""
    left, right = ([f"{title}:", *show(x).splitlines()] for title, x in columns.items())
    width, rows = max(map(len, left)), max(len(left), len(right))
    if width > 2 * _WIDEST_COLUMN:
        return "\n".join(f"    {line}" for line in (*left, *right))
    pairs = zip(left + [""] * rows, right + [""] * rows, strict=False)
    return "\n".join(f"    {a:{width}} | {b}".rstrip() for a, b in islice(pairs, rows))


class _Matcher:
    """Its generators give each way to match, as the tiles found so far with those that it adds."""

    target: Load | None = None

    def __init__(self, intrinsic: Intrinsic) -> None:
        self._intrinsic, self._steps_left = intrinsic, _MOST_STEPS
        self._limits = dict(zip(intrinsic.inputs, intrinsic.limits, strict=True))
        self._spans = {span.var: span for span in (*intrinsic.axes, *intrinsic.reduce)}
        self._facts = Facts.of(self._spans.values())
        self.reason = (-1, "")
        """Why the attempt that got furthest failed."""

    def _fail(self, progress: int, reason: str) -> None:
        if progress > self.reason[0]:
            self.reason = progress, reason

    def paired(self, loops: Sequence[Range], target: Load) -> dict[Var, Expr] | None:
        """The loops as the intrinsic's: in order, but those of the reduction apart."""
        at: dict[Var, Expr] = {span.var: ZERO for span in loops}
        for kind, spans in (
            ("over the output", self._intrinsic.axes),
            ("to reduce", self._intrinsic.reduce),
        ):
            wanted = [span for span in spans if span.stop is not ONE]
            spatial = spans is self._intrinsic.axes
            found = [
                x for x in loops if x.stop is not ONE and (x.var in target.variables) == spatial
            ]
            if [x.stop for x in found] != [x.stop for x in wanted]:
                have, want = (
                    " by ".join(show(x.stop) for x in xs) or "none" for xs in (found, wanted)
                )
                self._fail(0, f"the iterations {kind} are {have}, but the intrinsic does {want}")
                return None
            at.update((ours.var, theirs.var) for ours, theirs in zip(found, wanted, strict=True))
        return at

    def same(self, pattern: Node, expr: Node, tiles: Tiles) -> Iterator[Tiles]:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise RefusalError("the formulas have too many ways to line up", "write both alike")
        assert isinstance(pattern, Expr) and isinstance(expr, Expr)
        match pattern:
            case _ if pattern.dtype != expr.dtype:
                reason = f"{expr!r} is {expr.dtype}, but {pattern!r} is {pattern.dtype}"
                self._fail(3 * len(tiles), reason)
            case Load(buffer) if buffer in self._limits:
                yield from self.bound(pattern, expr, tiles)
            case Cast(Load(buffer) as load) if buffer in self._limits and _widens(pattern):
                yield from self.bound(load, expr, tiles)
            case _ if expr is (self.target if isinstance(pattern, Load) else pattern):
                yield tiles
            case _ if pattern.children and _operation(pattern) == _operation(expr):
                if isinstance(expr, Select) and find(Checked, expr):
                    self._fail(3 * len(tiles), f"{expr!r} checks an index in only one branch")
                    return
                yield from self._all(pattern.children, expr.children, tiles)
                if isinstance(pattern, Binary | Compare) and _operation(pattern) in _COMMUTATIVE:
                    yield from self._all(pattern.children, expr.children[::-1], tiles)
            case _:
                self._fail(3 * len(tiles), f"{simplify(expr)!r} is not of the form {pattern!r}")

    def _all(
        self, patterns: Sequence[Node], exprs: Sequence[Node], tiles: Tiles
    ) -> Iterator[Tiles]:
        for more in self.same(patterns[0], exprs[0], tiles):
            yield from self._all(patterns[1:], exprs[1:], more) if patterns[1:] else [more]

    def bound(self, load: Load, expr: Expr, tiles: Tiles) -> Iterator[Tiles]:
        """Let an element of the output or of an input stand for `expr`."""
        buffer, progress = load.buffer, 3 * len(tiles) + 1
        if self.target and any(x.buffer is self.target.buffer for x in loads(expr)):
            return
        if expr.dtype != buffer.dtype and self.target is None:
            self._fail(0, f"the result is {expr.dtype}, but the intrinsic's is {buffer.dtype}")
            return
        if expr.dtype != buffer.dtype or self._limits.get(buffer):
            limits, found = self._limits[buffer] or dtypes.limits(buffer.dtype), range_of(expr)
            if hull(limits, found) != limits:
                shown = f"{simplify(expr)!r} may be from {found[0]} to {found[1]}"
                self._fail(
                    progress, f"{shown}, but {buffer.name} is from {limits[0]} to {limits[1]}"
                )
                return
            expr = _converted(expr, buffer.dtype)
        tile = tiles.get(buffer) or self._tile(load, expr)
        at = {axis.var: index for axis, index in zip(tile.axes, load.indices, strict=True)}
        if simplify(substitute(tile.value, at), self._facts) is simplify(expr, self._facts):
            yield {**tiles, buffer: tile}
        else:
            self._fail(progress + 1, f"no array gives {simplify(expr)!r} when read as {load!r}")

    def _tile(self, load: Load, expr: Expr) -> Tile:
        """A guess, to be proved: each index is taken apart like the digits of a number.

        a[4 * j + k] for x[k, j]        ->      a[p] = x[p % 4, p // 4]
        """
        axes = [Range(new_var("p"), ZERO, size) for size in load.buffer.shape]
        at: dict[Var, Expr] = dict.fromkeys(self._spans, ZERO)
        for axis, index in zip(axes, map(polynomial, load.indices), strict=True):
            steps = {var: index.collect(var)[0].constant for var in self._spans}
            last = {var: span.stop - 1 for var, span in self._spans.items()}
            rest = axis.var - index.constant
            for var in (var for var in steps if steps[var] < 0):
                rest -= last[var] * steps[var]
            moving = [var for var in steps if steps[var] and self._spans[var].stop is not ONE]
            for var in sorted(moving, key=lambda var: -abs(steps[var])):
                digit, rest = rest // abs(steps[var]), rest % abs(steps[var])
                at[var] = digit if steps[var] > 0 else last[var] - digit
        return Tile(tuple(axes), simplify(substitute(expr, at), Facts.of(axes)))


def _operation(node: Expr) -> object:
    if isinstance(node, Load) or not hasattr(node, "op"):
        return node if isinstance(node, Load) else type(node)
    return _PLAIN_NAMES.get(node.op, node.op)


def _widens(cast: Cast) -> bool:
    narrow, wide = cast.value.dtype, cast.dtype
    if not (dtypes.is_integer(narrow) and dtypes.is_integer(wide)):
        return False
    return hull(dtypes.limits(narrow), dtypes.limits(wide)) == dtypes.limits(wide)


def _converted(value: Expr, dtype: str) -> Expr:
    """An integer that `dtype` holds, without the casts that only widened it."""
    while isinstance(value, Cast) and value.dtype != dtype and _widens(value):
        value = value.value
    return value if value.dtype == dtype else Cast(value, dtype)
