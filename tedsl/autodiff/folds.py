"""Gradients of folds, and of any reducer that is no sum, maximum or minimum.

One scan keeps the state after every step. Another runs backwards, and gives each of those states
its weight: the derivative of the result with respect to it. The weights do not depend on the
result's adjoint, so a fold may stand anywhere, even in the step of a scan.
"""

from collections.abc import Callable, Iterator, Sequence

from tedsl.autodiff.derivatives import converted
from tedsl.autodiff.nests import (
    Box,
    Nest,
    flattened,
    guarded,
    index_of,
    negation,
    new_axes,
    tabulate,
    unflattened,
    zero,
)
from tedsl.ir import (
    FALSE,
    ONE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Load,
    Range,
    Reduced,
    Var,
    any_of,
    dtypes,
    new_var,
    substitute,
)
from tedsl.lang import Output, Value, placeholder, scan

Partial = Callable[[Expr, Nest, Buffer, Expr], Expr]
"""`Chain.partial`."""


def steps(
    name: str, node: Reduced, nest: Nest, partial: Partial
) -> Iterator[tuple[Expr, Nest, Expr]]:
    """Each formula that gives a state its value, with its nest and the weight of that state."""
    fold, box = node.reduction, Box().add(nest)
    outer, entered = tuple(box.axes), tuple(box.conditions)
    box.add((*fold.ranges, fold.where))
    loops = box.axes[len(outer) :]
    count, time = flattened(loops)[1], new_var("step")
    point, every = unflattened(time, loops), Range(time, ZERO, count)

    # The last state tells whether `until` has ended the fold.
    stopped = new_var("stopped", "data", dtypes.BOOL)
    variables = [*fold.state, *[stopped] * len(fold.until)]
    sources = dict(zip(fold.operands, fold.sources, strict=True))

    def read(buffers: Sequence[Output], at: Expr) -> list[Expr]:
        return [Load(buffer, (at, *index_of(outer))) for buffer in buffers]

    def following(history: Sequence[Output], at: Expr = time) -> list[Expr]:
        """The states after a step, from those before it."""
        old = dict(zip(variables, read(history, time), strict=True))

        def inside(value: Expr) -> Expr:
            return substitute(substitute(box.of(substitute(value, sources)), point), old)

        runs = [inside(condition) for condition in box.conditions]
        stops = [inside(stop) for stop in fold.until]
        runs += [negation(old[stopped])] if stops else []
        goes = [*runs, *map(negation, stops)]
        new = [guarded(goes, inside(x), old[v]) for v, x in zip(fold.state, fold.step, strict=True)]
        new += [any_of(old[stopped], guarded(runs, stop, FALSE)) for stop in stops]
        return [substitute(value, {time: at}) for value in new]

    inits = [*(guarded(entered, box.of(x)) for x in fold.init), *[FALSE] * len(fold.until)]
    history = _scanned(f"{name}.{fold.name}.states", inits, following, count, outer)
    formulas, stepping = following(history), (every, *outer)
    floats = [n for n, var in enumerate(fold.state) if dtypes.is_float(var.dtype)]

    def earlier(weights: Sequence[Output], at: Expr) -> list[Expr]:
        """The weights of the states before a step, from those after it; kept last first."""
        later = dict(zip(floats, read(weights, count - 1 - time), strict=True))
        totals = []
        for n in floats:
            terms = [partial(formulas[m], stepping, history[n], later[m]) for m in floats]
            totals.append(substitute(sum(terms[1:], terms[0]), {time: count - 1 - at}))
        return totals

    wide = {n: dtypes.computed_in(fold.state[n].dtype) for n in floats}
    last = [Const(1.0, wide[n]) if n == node.index else zero(wide[n]) for n in floats]
    weights = _scanned(f"{name}.{fold.name}.weights", last, earlier, count, outer)

    position: dict[Var, Expr] = {var: box.position[var] for var in index_of(outer)}
    for n, at_start, after in zip(
        floats, read(weights, count), read(weights, count - 1 - time), strict=True
    ):
        yield fold.init[n], nest, converted(substitute(at_start, position), wide[n])
        yield substitute(formulas[n], position), (*nest, every), substitute(after, position)


def _scanned(
    name: str,
    inits: Sequence[Expr],
    following: Callable[[Sequence[Output], Expr], Sequence[Expr]],
    count: Expr,
    outer: Sequence[Range],
) -> list[Output]:
    """At each point of `outer`, `inits` and then `count` rows, each `following` an earlier one."""
    (start,), (time,) = new_axes([ONE], ["step"]), new_axes([count + 1], ["step"])
    shape = [Value(axis.stop, "index") for axis in (time, *outer)]
    states = [placeholder(shape, init.dtype, f"{name}.state") for init in inits]
    rows = (time.replace(stop=states[0].buffer.shape[0]), *outer)
    values = following([state.buffer for state in states], time.var - 1)
    updates = [tabulate(f"{name}.next", rows, value).tensor for value in values]
    firsts = [tabulate(f"{name}.first", (start, *outer), init).tensor for init in inits]
    return [tensor.buffer for tensor in scan(firsts, updates, states, name=name)]
