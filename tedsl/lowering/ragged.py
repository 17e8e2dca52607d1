"""Ragged rows that are too short to be worth vectors or blocks."""

from tedsl.ir import Cast, Compare, Const, If, Stmt, Store, find, loads, substitute
from tedsl.lowering.nest import Nest

_SHORT_ROW = 16


def with_short_rows(nest: Nest, long_rows: Stmt) -> Stmt:
    """Let a plain loop reduce a short row of gathers, whose length is read from data.

        if stop - start < 16:
            y[i] = sum(a[e] * x[column[e]] for e in range(start, stop))
        else:
            ...

    A gather costs as much for one active lane as for all, and the lanes must then be added up.
    Blocks of terms have a cost for each row too.
    """
    reduction = nest.reduction
    loops = nest.loops[nest.reduce_depth :]
    if not (reduction and (nest.lanes or loops[1:]) and all(x.reduces for x in loops)):
        return long_rows
    at = {axis.var: nest.values[axis.var] for axis in nest.definition.axes}
    (span, *others), read = reduction.ranges, loads(*reduction.sources)
    length = substitute(span.stop - span.start, at)
    gathers = any(span.var in i.variables and i.reads for load in read for i in load.indices)
    inside = {target.buffer for store in find(Store, long_rows) for target in store.targets}
    if (
        others
        or not (length.reads and gathers)
        or any(x.buffer in inside for x in loads(reduction))
    ):
        return long_rows
    writes = [substitute(write, at) for write in nest.definition.writes]
    plain = Store(tuple(x.target for x in writes), tuple(x.value for x in writes), nest.label)
    return If(Compare("lt", Cast(length, "uint64"), Const(_SHORT_ROW, "uint64")), plain, long_rows)
