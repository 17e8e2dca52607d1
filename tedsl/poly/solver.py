"""Questions for isl. This is its only importer, and loads it only when intervals do not do."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import Any, TypeVar, cast
from weakref import ref

from tedsl.arith import Polynomial, at_least_zero, simplify
from tedsl.ir import FALSE, TRUE, Const, DataSize, Expr, Unary, Var, all_of, any_of
from tedsl.ir.lifetimes import Memo
from tedsl.poly.system import System, TooLargeError

T = TypeVar("T")
_BUDGET = 200_000  # Operations. Nested quotients can otherwise take isl hours.
_lock = threading.Lock()
_decided: Memo[Expr, bool | None] = Memo()


@dataclass(frozen=True)
class Witness:
    """Values that satisfy some conditions. Unless `certain`, they only could not be ruled out."""

    values: dict[Expr, int]
    certain: bool


@cache
def _isl() -> tuple[Any, Any]:
    import islpy

    context = islpy.Context()
    context.set_max_operations(_BUDGET)
    return islpy, context


def _start_afresh() -> None:
    """In a forked child, leave the lock and the context to any thread that was using them."""
    global _lock
    _lock = threading.Lock()
    _isl.cache_clear()


os.register_at_fork(after_in_child=_start_afresh)


def _ask(
    conditions: Iterable[Expr],
    shown: Sequence[Expr],
    question: Callable[[Any, System, list[Expr]], T],
    give_up: T,
) -> T:
    """Put `question` to the set of the sizes (the third argument) and the `shown` values."""
    isl, context = _isl()
    system = System()
    with _lock:
        context.reset_operations()
        try:
            formulas = [f"({system.formula(condition)})" for condition in conditions]
            outputs = [f"v{n}" for n in range(len(shown))]
            formulas += [f"v{n} = {system.linear(value)}" for n, value in enumerate(shown)]
            sizes = [atom for atom in system.names if _is_size(atom) or atom in system.free_sizes]
            hidden = [name for atom, name in system.names.items() if atom not in sizes]
            dimensions = ", ".join([*(system.names[size] for size in sizes), *outputs, *hidden])
            text = " and ".join(["0 = 0", *system.definitions, *formulas])
            points = isl.Set(f"{{ [{dimensions}] : {text} }}", context=context)
            points = points.project_out(isl.dim_type.set, len(sizes) + len(shown), len(hidden))
            answer = question(points, system, sizes)
        except (TooLargeError, isl.Error):
            return give_up
        except (TypeError, ValueError):
            # Not every call raises when the budget ends in it: some give None or a wrong flag.
            if _has_budget():
                raise
            return give_up
        # For the same reason, only an answer that left some of the budget can be trusted.
        return answer if _has_budget() else give_up


def _has_budget() -> bool:
    """Once the budget has ended, isl allocates nothing more."""
    isl, context = _isl()
    try:
        isl.Val.zero(context)
    except isl.Error:
        return False
    return True


def _is_size(atom: Expr) -> bool:
    return isinstance(atom, DataSize) or (isinstance(atom, Var) and atom.kind == "size")


def find_witness(conditions: Iterable[Expr], shown: Sequence[Expr] = ()) -> Witness | None:
    """The smallest sizes, and then `shown` values, that satisfy all conditions. None if none do."""

    def question(points: Any, system: System, sizes: list[Expr]) -> Witness | None:
        if points.is_empty():
            return None
        isl, _ = _isl()
        values = {}
        for position, value in enumerate([*sizes, *shown]):
            least = _without_empty_pieces(points).dim_min_val(position)
            if not least.is_int():
                least = points.sample_point().get_coordinate_val(isl.dim_type.set, position)
            points = points.fix_val(isl.dim_type.set, position, least)
            values[value] = least.to_python()
        return Witness(values, system.exact and not system.free_sizes)

    conditions, unknown = list(conditions), Witness({}, False)
    found = _ask(conditions, shown, question, cast(Witness | None, unknown))
    return None if found is unknown and _is_plainly_impossible(conditions) else found


def _without_empty_pieces(points: Any) -> Any:
    """isl may give 0 as the least or greatest value of a union that has an empty piece."""
    isl, _ = _isl()
    pieces = (isl.Set.from_basic_set(x) for x in points.get_basic_sets() if not x.is_empty())
    return reduce(isl.Set.union, pieces, isl.Set.empty(points.get_space()))


def _has_points(points: Any, *_: Any) -> bool:
    return not points.is_empty()


def _is_plainly_impossible(conditions: list[Expr]) -> bool:
    """For a question beyond the budget: whether the conditions without data contradict."""
    plain = [x for x in conditions if not x.reads and all(v.kind != "data" for v in x.variables)]
    return len(plain) < len(conditions) and not _ask(plain, (), _has_points, True)


def is_possible(conditions: Iterable[Expr]) -> bool:
    """False only if it is proved that the conditions never hold together."""
    conditions = list(conditions)
    possible = _ask(conditions, (), _has_points, cast(bool | None, None))
    return not _is_plainly_impossible(conditions) if possible is None else possible


def decide(condition: Expr) -> bool | None:
    """The truth value of a condition, if it is the same for all sizes."""
    condition = simplify(condition)
    if isinstance(condition, Const):
        return bool(condition.value)
    if (key := ref(condition)) in _decided:
        return _decided[key]
    if not is_possible([condition]):
        return _decided.put(condition, False)
    return _decided.put(condition, None if is_possible([Unary("not", condition)]) else True)


def maximum(value: Expr, conditions: Iterable[Expr]) -> int | None:
    """The largest that `value` gets for any sizes, if it is bounded."""

    def question(points: Any, system: System, sizes: list[Expr]) -> int | None:
        largest = _without_empty_pieces(points).dim_max_val(len(sizes))
        return largest.to_python() if largest.is_int() else None

    return _ask(conditions, [value], question, None)


def sizes_where_possible(conditions: Iterable[Expr]) -> Expr | None:
    """Exactly the sizes at which the conditions can hold, or None if that is not known."""

    def question(points: Any, system: System, sizes: list[Expr]) -> Expr | None:
        if points.is_empty():
            return FALSE
        if not system.exact:
            return None
        pieces = points.coalesce().compute_divs().get_basic_sets()
        return simplify(any_of(*(_condition(piece, sizes) for piece in pieces)))

    return _ask(conditions, (), question, None)


def _condition(piece: Any, sizes: list[Expr]) -> Expr:
    kinds = _isl()[0].dim_type
    atoms = [Polynomial.atom(size) for size in sizes]

    def numerator(affine: Any) -> Polynomial:
        affine = affine.scale_val(affine.get_denominator_val())
        total = Polynomial.number(affine.get_constant_val().to_python())
        for n, atom in enumerate(atoms):
            kind, position = (kinds.in_, n) if n < len(sizes) else (kinds.div, n - len(sizes))
            total = total + atom * affine.get_coefficient_val(kind, position).to_python()
        return total

    for position in range(piece.dim(kinds.div)):
        quotient = piece.get_div(position)
        divisor = quotient.get_denominator_val().to_python()
        atoms.append(Polynomial.atom(numerator(quotient).expr() // divisor))
    condition: Expr = TRUE
    for constraint in piece.get_constraints():
        value = numerator(constraint.get_aff())
        sides = [value, -value] if constraint.is_equality() else [value]
        condition = all_of(condition, *map(at_least_zero, sides))
    return condition
