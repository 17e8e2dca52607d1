"""Reductions and folds, which may stand anywhere in an expression."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from tedsl.arith import simplify
from tedsl.arith.polynomial import is_unbounded
from tedsl.errors import DefinitionError, DTypeError
from tedsl.ir import TRUE, Expr, Range, Reduced, Reduction, Var, dtypes, find, new_var, rename_bound
from tedsl.lang import functions
from tedsl.lang.promotion import common_type, promoted
from tedsl.lang.sizes import check_name
from tedsl.lang.value import Axis, Value, as_index, as_value, const


class ReduceAxis(Axis):
    """An axis that a reduction runs over."""


def reduce_axis(dom: Any, name: str = "k") -> ReduceAxis:
    """An axis from `lo` up to `hi`, given as `(lo, hi)`, to reduce over.

    The bounds may read tensors and, inside a compute's function, use its indices.
    """
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise DTypeError(f"reduce_axis takes its bounds as a pair (lo, hi), but got {dom!r}")
    start, stop = (simplify(as_index(bound, f"a bound of {name}")) for bound in dom)
    var = new_var(check_name(name), unbounded=is_unbounded(start, stop))
    return ReduceAxis(Range(var, start, stop))


def _ranges(axis: Any, name: str) -> tuple[Range, ...]:
    axes = list(axis) if isinstance(axis, tuple | list) else [axis]
    for each in axes:
        if not isinstance(each, ReduceAxis):
            raise DTypeError(f"{name} needs axes made by te.reduce_axis, but got {each!r}")
    ranges = tuple(each.span for each in axes)
    for n, span in enumerate(ranges):
        if span in ranges[:n]:
            raise DefinitionError(f"{name} lists the axis {span.var.name} twice")
        for later in ranges[n + 1 :]:
            if later.var in span.start.variables | span.stop.variables:
                raise DefinitionError(
                    f"the bounds of {span.var.name} use {later.var.name}, "
                    f"so {name} must list {later.var.name} first"
                )
    return ranges


def _as_tuple(items: Any) -> tuple[Any, ...]:
    return tuple(items) if isinstance(items, tuple | list) else (items,)


def _like(state: Sequence[Var], items: Any, role: str) -> tuple[Expr, ...]:
    """`items` as expressions with the dtypes of `state`."""
    values = [as_value(item) for item in _as_tuple(items)]
    if len(values) != len(state):
        raise DefinitionError(f"{role} must give {len(state)} values, but gave {len(values)}")
    for var, value in zip(state, values, strict=True):
        if value.weak != "index" and common_type(Value(var), value)[0] != var.dtype:
            raise DTypeError(
                f"{role} must give {var.dtype}, but gave {value.dtype}; convert it with .astype"
            )
    return tuple(promoted(value, var.dtype) for var, value in zip(state, values, strict=True))


def _results(reduction: Reduction, several: bool) -> Any:
    # An axis that an inner reduction uses too must not be captured by this one.
    own = set(reduction.bound)
    if any(own.intersection(inner.bound) for inner in find(Reduction, *reduction.children)):
        reduction = reduction.map_children(rename_bound)
    results = tuple(Value(Reduced(reduction, n)) for n in range(len(reduction.state)))
    return results if several else results[0]


def _packed(variables: Sequence[Var], several: bool) -> Any:
    return tuple(map(Value, variables)) if several else Value(variables[0])


def comm_reducer(
    fcombine: Callable[[Any, Any], Any], fidentity: Callable[..., Any], name: str = "reduce"
) -> Callable[..., Any]:
    """A reducer like `te.sum`, from an operation that you declare associative and commutative.

    `fidentity` takes the dtype of each value and gives the value that changes nothing. To reduce
    a tuple of values together, both functions take and give tuples.

    >>> from tedsl import te
    >>> parity = te.comm_reducer(lambda a, b: a ^ b, lambda dtype: 0, name="parity")
    >>> x, k = te.placeholder((8,), "uint8", name="x"), te.reduce_axis((0, 8))
    >>> parity(x[k], axis=k)
    parity(x[k] for k in range(8))
    """
    if not callable(fcombine) or not callable(fidentity):
        raise DTypeError(
            f"comm_reducer needs two functions, but got {fcombine!r} and {fidentity!r}"
        )

    def reducer(expr: Any, *extra: Any, axis: Any = None, where: Any = None) -> Any:
        if axis is None and len(extra) == 1 and name in ("min", "max"):
            raise DTypeError(
                f"te.{name} reduces over axis=...; for two values, use te.{name}imum(a, b)"
            )
        if extra or axis is None:
            raise DTypeError(
                f"{name} takes one expression and a keyword, as in {name}(x[k], axis=k)"
            )
        several = isinstance(expr, tuple | list)
        sources = tuple(as_value(item).expr for item in _as_tuple(expr))
        state = tuple(new_var("total", "data", source.dtype) for source in sources)
        operands = tuple(new_var("item", "data", source.dtype) for source in sources)
        combined = fcombine(_packed(state, several), _packed(operands, several))
        step = _like(state, combined, f"the combining function of {name}")
        init = _like(state, fidentity(*(v.dtype for v in state)), f"the identity of {name}")
        ranges = _ranges(axis, name)
        loops = {span.var for span in ranges}
        if any(not loops.isdisjoint(part.variables) for part in (*step, *init)):
            raise DefinitionError(f"the functions of {name} cannot use its axes; te.fold can")
        test = TRUE if where is None else as_value(where).to(dtypes.BOOL)
        return _results(
            Reduction(name, state, init, ranges, test, operands, sources, step), several
        )

    reducer.__name__ = reducer.__qualname__ = check_name(name)
    reducer.__doc__ = f"The {name} of `expr` over `axis`, at the points that `where` allows."
    signature = inspect.signature(reducer)
    shown = [p for p in signature.parameters.values() if p.name != "extra"]
    reducer.__dict__["__signature__"] = signature.replace(parameters=shown)
    return reducer


sum = comm_reducer(functions.add, lambda dtype: const(0, dtype), "sum")
prod = comm_reducer(functions.multiply, lambda dtype: const(1, dtype), "prod")
max = comm_reducer(functions.maximum, functions.min_value, "max")
min = comm_reducer(functions.minimum, functions.max_value, "min")


def fold(
    init: Any,
    step: Callable[[Any], Any],
    *,
    axis: Any,
    where: Any = None,
    until: Callable[[Any], Any] | None = None,
) -> Any:
    """Start from `init`, and replace it by `step(state)` at each point of `axis`, in order.

    The state may be a tuple, and may index tensors, as in a binary search. Only the last is kept.
    `until(state)` is asked before each step, and ends the fold if it is true.

    >>> from tedsl import te
    >>> digits, k = te.placeholder((4,), "int32", name="digits"), te.reduce_axis((0, 4))
    >>> te.fold(0, lambda number: number * 10 + digits[k], axis=k).dtype
    'int32'
    """
    if not callable(step):
        raise DTypeError(f"the step of fold must be a function of the state, but got {step!r}")
    if not (until is None or callable(until)):
        raise DTypeError(f"until must be a function of the state, but got {until!r}")
    several = isinstance(init, tuple | list)
    first = tuple(as_value(item).expr for item in _as_tuple(init))
    state = tuple(new_var("state", "data", value.dtype) for value in first)
    following = _like(state, step(_packed(state, several)), "the step of fold")
    test = TRUE if where is None else as_value(where).to(dtypes.BOOL)
    ranges = _ranges(axis, "fold")
    for span in ranges:
        if any(span.var in value.variables for value in first):
            raise DefinitionError(
                f"the init of fold comes before its loops, so it cannot use {span.var.name}"
            )
    stop = () if until is None else (as_value(until(_packed(state, several))).to(dtypes.BOOL),)
    reduction = Reduction("fold", state, first, ranges, test, (), (), following, stop)
    return _results(reduction, several)
