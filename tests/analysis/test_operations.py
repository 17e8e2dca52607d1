"""A formula's operations, and the loops that each must be repeated for."""

from tedsl import te
from tedsl.analysis import Formula, longest_chain
from tedsl.lang.definition import main_reduction


def operations(tensor):
    formula = Formula({axis.span.var: (0, axis.extent - 1) for axis in tensor.op.axis})
    formula.add(*tensor.op.definition.values)
    return sorted(
        (x.name, "".join(sorted(v.name for v in x.variables))) for x in formula.operations
    )


def test_shared_work_counts_once_and_index_arithmetic_not_at_all():
    x = te.placeholder((9,))
    y = te.compute((4, 4), lambda i, j: te.exp(x[2 * i + 1]) * (te.exp(x[2 * i + 1]) - x[j]))
    assert operations(y) == [("exp", "i"), ("mul", "ij"), ("sub", "ij")]


def test_the_step_of_a_reduction_depends_on_all_of_its_loops():
    x, k = te.placeholder((8, 8)), te.reduce_axis((0, 8), "k")
    y = te.compute((8, 3), lambda i, j: te.sqrt(te.sum(te.abs(x[0, k]) * x[i, k], axis=k)))
    assert operations(y) == [("abs", "k"), ("add", "ik"), ("mul", "ik"), ("sqrt", "i")]


def test_a_chain_has_only_the_operations_that_wait_for_the_state():
    x, k = te.placeholder((8,)), te.reduce_axis((0, 8))
    reducer = te.comm_reducer(lambda a, b: (a + te.exp(b)) * 1, lambda dtype: 0)
    reduction = main_reduction(te.compute((), lambda: reducer(x[k], axis=k)).op.definition)
    latencies = {"add": 1, "mul": 10, "exp": 100}
    chain = longest_chain(reduction.step, reduction.state.__contains__, lambda op, _: latencies[op])
    assert chain == 11
