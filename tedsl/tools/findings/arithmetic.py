"""Faults of formulas: wide dtypes, divisions, checks, and work that a mask throws away."""

import math
from collections.abc import Iterator

from tedsl import ir
from tedsl.analysis.operations import widest_dtype
from tedsl.ir import dtypes
from tedsl.lang import Operation
from tedsl.lang.definition import accesses, compares_indices, outer_reductions
from tedsl.tools.counts import elements
from tedsl.tools.findings.finding import Fault
from tedsl.tools.stages import LoweredSchedule
from tedsl.tools.statements import DIVISIONS, Statement

_MOSTLY_USED = 0.75  # A mask that keeps more than this share wastes too little to mention.


def faults(lowered: LoweredSchedule) -> Iterator[Fault]:
    for statement in (
        each for each in lowered.statements if each.loops and not lowered.is_rim(each)
    ):
        for check in (_wide_lanes, _divisions, _checks, _masks):
            yield from check(lowered, statement)
    yield from _float64(lowered)
    for op in lowered.recomputed:
        yield from _unread_elements(lowered, op)


def _shown(node: ir.Node) -> str:
    text = ir.show(node)
    return f"`{text}`" if len(text) <= 70 else f"`{text[:67]}...`"


def _cycles_in(statement: Statement, dtype: str) -> float:
    """Those of its operations on data and its accesses that have this dtype."""
    operations = statement.operations.items()
    cycles = sum(n for node, n in operations if node.reads and widest_dtype(node) == dtype)
    loads = zip(statement.contents.accesses, statement.narrowed.accesses, strict=False)
    return cycles + sum(statement.access_cycles(x) for x, y in loads if x.dtype == y.dtype == dtype)


def _inputs(lowered: LoweredSchedule) -> list[ir.Buffer]:
    return [each for each in lowered.program.buffers if each not in lowered.program.outputs]


def _wide_lanes(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    """Lanes are narrowed wherever ranges prove that safe, so what is left needs the user's word."""
    if not statement.vector:
        return
    values = ir.walk(*statement.narrowed.values, enter=lambda x: not isinstance(x, ir.Load))
    for node in values:
        if not isinstance(node, ir.Cast) or node.dtype not in ("int64", "uint64"):
            continue
        sources = [x.dtype for x in statement.contents.accesses if x not in statement.targets]
        narrow = max(sources, key=dtypes.itemsize, default=node.dtype)
        if statement.varies(node) and node.reads and dtypes.itemsize(narrow) < 8:
            target = lowered.target
            cost = (
                f"it computes in {node.dtype} on values of {narrow}, so a register holds "
                f"{target.lanes(node.dtype)} lanes where int32 would give {target.lanes('int32')}"
            )
            step = 'if the results fit, .astype("int32") before the arithmetic, on indices too'
            yield Fault("wide lanes", statement.op, cost, step, _cycles_in(statement, node.dtype))
            return


def _float64(lowered: LoweredSchedule) -> Iterator[Fault]:
    if any(each.dtype == "float64" for each in _inputs(lowered)):
        return
    wide = [x for x in lowered.statements if x.loops and _cycles_in(x, "float64")]
    nodes = [x for each in lowered.as_written.values() for _, part in each for x in part.nodes]
    causes = [x for x in nodes if isinstance(x, ir.Cast | ir.Load) and x.dtype == "float64"]
    # An integer that meets a float is the usual cause, and a float32 is only dragged along.
    tables = [x for x in causes if isinstance(x, ir.Load) and x.buffer.contents]
    casts = sorted(
        (x.value for x in causes if isinstance(x, ir.Cast)), key=lambda x: dtypes.is_float(x.dtype)
    )
    if tables:
        why = f"the constant {tables[0].buffer.name} is float64"
        step = 'give te.constant the array .astype("float32")'
    elif casts and dtypes.is_integer(casts[0].dtype):
        why = f"the {casts[0].dtype} {_shown(casts[0])} meets a float or `/`"
        step = f'write {_shown(casts[0])}.astype("float32") first'
    else:
        why = f"{_shown(casts[0])} is widened" if casts else "a constant is"
        step = "use Python floats, which take the other operand's dtype, and not NumPy's float64"
    for statement in wide:
        cost = f"it computes in float64, though no input is: {why}"
        yield Fault("float64", statement.op, cost, step, _cycles_in(statement, "float64"))


def _divisions(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    written, final = (
        [x for x in each.nodes if isinstance(x, ir.Binary) and x.op == "div"]
        for each in (statement.contents, statement.narrowed)
    )
    as_written = dict[ir.Expr, ir.Expr](zip(final, written, strict=False))
    for node, cycles in statement.operations.items():
        node = as_written.get(node, node)
        if (
            not isinstance(node, ir.Binary)
            or node.op not in ("div", *DIVISIONS)
            or _is_power_of_two(node.b)
        ):
            continue
        divisor = node.b.value if isinstance(node.b, ir.Cast) else node.b
        by = _shown(divisor)
        if dtypes.is_float(node.dtype):
            if node.op != "div" or statement.runs(node.b) > statement.runs(node) / 4:
                continue
            cost = f"it divides by {by} again and again, which takes far longer than to multiply"
            step = f"multiply by 1 / {by}, computed once; the last bit may differ"
        elif not node.reads:
            cost = f"it divides an index by {by} in its inner loop"
            step = f"split the loop by {by}, so that quotient and remainder are loops"
            step += "; or if it only wraps a border, use shorter vectors" * (node.op == "mod")
        elif not isinstance(node.b, ir.Const):
            cost = f"it divides integers by {by}, one at a time"
            step = "a divisor that is a Python int, a shift, or a product of floats"
        else:
            continue
        yield Fault("division", statement.op, cost, step, cycles)


def _is_power_of_two(node: ir.Expr) -> bool:
    return isinstance(node, ir.Const) and abs(math.frexp(node.value)[0]) == 0.5


def _checks(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    contents, loop = statement.contents, statement.loops[-1].stmt.var
    checks = [node for node in contents.nodes if isinstance(node, ir.Checked)]
    if any(loop in check.condition.variables for check in checks):
        checked = [load for load in contents.accesses if ir.find(ir.Checked, *load.indices)]
        read = [*checked, *ir.loads(checks[-1].value)[::-1]]
        subject = f"an index of {read[0].buffer.name}" if read else "an index"
        cost = f"{subject} is checked in every iteration of {loop.name}"
        step = "clamp the index with te.clamp, so that it is proved in bounds"
        test = statement.target.costs.throughput("compare", "int64")
        yield Fault("check", statement.op, cost, step, test * sum(map(statement.runs, checks)))


def _masks(lowered: LoweredSchedule, statement: Statement) -> Iterator[Fault]:
    """Tests on indices inside a reduction. Once an element, they are the price of the formula."""
    loop, visit = statement.loops[-1].stmt.var, statement.visit
    selects = [node for node in statement.contents.nodes if isinstance(node, ir.Select)]
    branches = [each.stmt for each in visit.enclosing if isinstance(each.stmt, ir.If)]
    nodes: list[ir.Select | ir.If] = [*selects, *branches] if statement.is_reduction_step else []
    for node in nodes:
        if (test := node.condition).reads or not compares_indices(test):
            continue
        kept = 1.0
        if isinstance(node, ir.Select) and isinstance(node.a, ir.Const) != isinstance(
            node.b, ir.Const
        ):
            kept = visit.share(test if isinstance(node.b, ir.Const) else ir.Unary("not", test))
        if kept < _MOSTLY_USED:
            cost = f"only {kept:.0%} of its terms pass the test {_shown(test)}, but all take time"
            step = "give the test to the reducer as where=, or make it the range of the axis"
            yield Fault("masked", statement.op, cost, step, statement.cycles * (1 - kept))
            return
        if loop in test.variables:
            cost = f"{_shown(test)} is tested in every iteration of {loop.name}"
            step = "give padding a stage of its own, or split by a factor that divides the extent"
            yield Fault("branch", statement.op, cost, step, statement.cycles / 2)
            return


def _share_done(lowered: LoweredSchedule, op: Operation) -> float:
    """Of a stage's work. Lowering may start all its sums, and yet skip the steps of some."""
    done = sum(x.visit.runs * x.contents.flops.total() for x in lowered.statements if x.op is op)
    whole = sum(visit.runs * x.flops.total() for visit, x in lowered.as_written[op])
    return min(lowered.recomputed[op], done / whole if whole else math.inf)


def _unread_elements(lowered: LoweredSchedule, op: Operation) -> Iterator[Fault]:
    """A stage that is computed whole, though its readers' masks pass over much of it."""
    state, size = lowered.schedule._state, elements(op.buffers[0].shape, lowered.sizes)
    readers = {reader for buffer in op.buffers for reader in state.readers.get(buffer, ())}
    if op in state.outputs or (stage := lowered.stages[op]).inlined or not readers:
        return
    values = stage.definition.values
    tests = [x.condition for x in values if isinstance(x, ir.Select)]
    if any(map(compares_indices, (*tests, *(x.where for x in outer_reductions(*values))))):
        return  # It has a mask of its own.
    most, mask = 0.0, ir.all_of()
    for reader in readers:
        count = 0.0
        for visit, contents in lowered.as_written[reader]:
            own = {load for load in contents.accesses if load.buffer in op.buffers}
            for access in accesses(visit.stmt, own.__contains__):
                if not (tests := [x for x in access.conditions if not x.reads]):
                    return
                count += visit.runs * visit.share(mask := ir.all_of(*tests))
        most = max(most, count)
    if 0 < (used := most / size / (_share_done(lowered, op) or 1)) < _MOSTLY_USED:
        cost = f"{reader.name} reads only {used:.0%} of what it computes, where {_shown(mask)}"
        step = f"s[{op.name}].compute_inline(), or put the same test into its own formula"
        yield Fault("masked", op, cost, step, lowered.stage_cycles[op] * (1 - used))
