import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tedsl import BoundsError, DTypeError, ShapeError, graph
from tedsl.graph import Any, Data, TensorType, type_of
from tests.graph.vm.test_control_flow import without_natives

a, b, c = M = np.array([[1, 2], [3, 4], [5, 6]], "float32")
ANY = Any()


class Kind:
    """Static or generic arrays of float32, behind one face."""

    def __init__(self, is_static):
        self.p, self.is_static = graph.Prelude(), is_static

    def __call__(self, name, shape):
        if self.is_static:
            return self.p.get_var_static(name, "float32", shape)
        ranked = {"tensor_constructor": "tensor", "tensor_array_unstack": f"{name}_tensor"}
        return self.p.get_var(f"{ranked[name]}{len(shape)}" if name in ranked else name, "float32")

    def slot(self, shape):
        return self("tensor_t", shape)()

    def array(self, shape):
        return self.p.List(self.slot(shape))

    def wrap(self, value):
        return self("tensor_constructor", value.shape)(graph.const(value))

    def build(self, body, change=lambda mod: mod):
        self.p.mod["main"] = graph.Function(graph.free_vars(graph.Tuple([body])), body)
        return graph.build(change(self.p.mod))


@pytest.fixture(params=["static", "generic"])
def kind(request):
    return Kind(request.param == "static")


def contents(value):
    """Slots as nested Python lists, and None where nothing was written."""
    if isinstance(value, Data):
        return value.fields[0].tolist() if value.fields else None
    return [contents(item) for item in value]


def lists(expected):
    if isinstance(expected, list):
        return [lists(item) for item in expected]
    return None if expected is None else expected.tolist()


def check(kind, cases, *args, change=lambda mod: mod):
    """Each case is a graph value, its type, and its value as a list of arrays or one array."""
    values, types, expected = zip(*cases, strict=True)
    assert [type_of(value) for value in values] == list(types)
    assert contents(kind.build(graph.Tuple(values), change)(*args)) == lists(list(expected))


@pytest.mark.parametrize("change", [lambda mod: mod, without_natives], ids=["native", "as written"])
def test_the_worked_values(kind, change):
    f, row, rows = kind, (2,), (ANY, 2)
    x, indices = graph.var("x", (3, 2)), graph.const([2, 0])
    ta, whole = f("tensor_array_unstack", (3, 2))(x), f("tensor_constructor", (3, 2))(x)
    pair = f.p.Cons(f.wrap(a), f.p.Cons(f.wrap(b), f.p.Nil()))
    parts = f("tensor_array_split", (3, 2))(f("tensor_array", rows)(2), whole, graph.const([1, 2]))
    spare = f("tensor_array_split", (3, 2))(f("tensor_array", rows)(3), whole, graph.const([0, 2]))
    cases = [
        (f("tensor_array", row)(2), f.array(row), [None, None]),
        (f("tensor_array_read", row)(ta, 1), f.slot(row), b),
        (f("tensor_array_read", row)(f("tensor_array", row)(1), 0), f.slot(row), None),
        (f("tensor_array_write", row)(ta, 0, f.wrap(c)), f.array(row), [c, b, c]),
        (ta, f.array(row), [a, b, c]),
        (f("tensor_array_stack", row)(ta), f.slot(rows), M),
        (f("tensor_array_concat", row)(ta), f.slot((ANY,)), M.ravel()),
        (f("tensor_array_concat", row)(f("tensor_array", row)(0)), f.slot((ANY,)), None),
        (f("tensor_array_gather", row)(ta, indices), f.slot(rows), M[[2, 0]]),
        (f("tensor_array_gather", row)(ta, graph.const([1, 1])), f.slot(rows), M[[1, 1]]),
        (f("tensor_array_scatter", row)(ta, indices, pair), f.array(row), [b, b, a]),
        (f("tensor_array_scatter", row)(ta, graph.const([0, 0]), pair), f.array(row), [b, b, c]),
        (f("tensor_take", (3, 2))(whole, 1, 3), f.slot(rows), M[1:]),
        (f("tensor_concatenate", (3, 2))(whole, whole), f.slot(rows), np.vstack([M, M])),
        (f("tensor_expand_dims", (3, 2))(whole), f.slot((ANY, 3, 2)), M[None]),
        (parts, f.array(rows), [M[:1], M[1:]]),
        (spare, f.array(rows), [M[:0], M[:2], None]),
        (f("tensor_array_concat", rows)(parts), f.slot(rows), M),
    ]
    check(kind, cases, M, change=change)


@pytest.mark.parametrize("rank", range(1, 7))
def test_unstack_and_stack_are_inverses_at_every_rank(kind, rank):
    data = np.arange(3 * 2 ** (rank - 1), dtype="float32").reshape(3, *[2] * (rank - 1))
    shape, row = (ANY, *data.shape[1:]), data.shape[1:]
    ta = kind("tensor_array_unstack", shape)(graph.var("x", shape))
    stacked = kind("tensor_array_stack", row)(ta)
    check(kind, [(ta, kind.array(row), list(data)), (stacked, kind.slot(shape), data)], data)


def test_static_sizes_stay_static():
    f = Kind(True)
    ta = f("tensor_array_unstack", (3, 2))(graph.var("x", (3, 2)))
    ta = f("tensor_array_write", (2,))(ta, 0, f.wrap(c))
    data = f("tensor_get_data", (2,))(f("tensor_array_read", (2,))(ta, 0))
    assert type_of(data) == TensorType((2,))
    assert graph.get_tensor_array_shape(ta, "float32", f.p) == (2,)
    assert graph.get_tensor_array_shape(f.p.get_var("tensor_array", "int8")(1), "int8", f.p) is None
    assert_array_equal(f.build(data)(M), c)


def test_names_follow_the_dtype_and_shape():
    p = graph.Prelude()
    assert (
        p.get_name_static("tensor_array_read", "float32", [ANY, 3])
        == "tensor_array_read_float32_?_3"
    )
    assert p.get_var_static("tensor_t", np.int32, ()).name == "static_tensor_int32_scalar_t"
    assert p.get_name("tensor_t", "uint16") == "tensor_uint16_t"
    assert p.get_var("tensor_array_stack", "float16").name == "tensor_array_stack_float16"


@pytest.mark.parametrize(
    "name",
    [
        "tensor_take",
        "tensor_concatenate",
        "tensor_array_unstack",
        "tensor_array_split",
        "tensor_array_concat",
    ],
)
def test_rank_zero_lacks_the_functions_that_need_rows(name):
    with pytest.raises(graph.GraphError, match=f"has no {name}"):
        graph.Prelude().get_var_static(name, "float32", ())


def test_definitions_are_replaced_only_when_forced():
    p = graph.Prelude()
    ops = graph.StaticTensorArrayOps(p, "float32", (ANY, 2))
    ops.register()
    before = p.mod.copy()
    ops.register()
    ops.define_tensor_array_scatter((3,))
    ops.define_tensor_array_split((3, 2), (2,))
    assert p.mod.functions == before.functions
    ops.define_tensor_array_scatter((3,), force_update=True)
    ops.define_tensor_array_split((3, 2), (2,), force_update=True)
    assert type_of(ops.get_var("tensor_array_scatter")).arg_types[1] == TensorType((3,), "int32")
    value = p.get_var_static("tensor_constructor", "float32", (3, 2))(M)
    parts = ops.get_var("tensor_array_split")(
        ops.get_var("tensor_array")(2), value, graph.const([2, 1])
    )
    assert contents(graph.build(parts)()) == lists([M[:2], M[2:]])


def test_scatters_of_three_and_of_four_rows_share_a_module(kind):
    cases = []
    for count in (3, 4):
        data, order = np.arange(count * 2, dtype="float32").reshape(-1, 2), np.arange(count)[::-1]
        values = kind("tensor_array_unstack", data.shape)(data)
        empty = kind("tensor_array", (2,))(count)
        result = kind("tensor_array_scatter", (2,))(empty, order.astype("int32"), values)
        cases.append((result, kind.array((2,)), list(data[order])))
    check(kind, cases)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.ones(2, "int32"), DTypeError, "int32 is not float32"),
        (np.ones((2, 1), "float32"), ShapeError, r"shape \(2, 1\) is not \(2,\)"),
        (np.ones(3, "float32"), ShapeError, r"shape \(3,\) is not \(2,\)"),
    ],
)
def test_a_wrong_dtype_rank_or_static_size_is_a_type_error(value, error, message):
    with pytest.raises(error, match=message):
        type_of(Kind(True)("tensor_constructor", (2,))(value))


def test_misuse_is_an_error_at_run_time(kind):
    f, row = kind, (ANY,)
    ta = graph.var("ta", f.array(row))
    stack = f.build(f("tensor_array_stack", row)(ta))
    write = f.build(f("tensor_array_write", row)(ta, 1, f("tensor_constructor", row)(a)))
    full, nil = (Data(f("tensor_constructor", row), a), Data(f("tensor_nil", row)))
    with pytest.raises(graph.MatchError, match="the array is empty"):
        stack([])
    with pytest.raises(graph.MatchError, match="a slot was never written"):
        stack([full, nil])
    with pytest.raises(ShapeError, match=r"cannot stack tensors of shapes \(2,\) and \(6,\)"):
        stack([full, Data(f("tensor_constructor", row), M.ravel())])
    with pytest.raises(BoundsError, match="index 1 is out of range"):
        write([full])


def test_a_generic_array_mixes_ranks_but_does_not_join_them():
    f = Kind(False)
    mixed = f.p.Cons(f.wrap(a), f.p.Cons(f.wrap(M), f.p.Nil()))
    assert contents(f.build(mixed)()) == lists([a, M])
    for misuse in (
        f("tensor_array_concat", ())(mixed),
        f("tensor_expand_dims", ())(f.wrap(np.ones([1] * 6, "float32"))),
    ):
        with pytest.raises(graph.MatchError, match="a rank that does not fit"):
            f.build(misuse)()


def test_a_loop_fills_and_stacks_a_long_array():
    from tests.programs.loops import fill_and_stack

    assert_array_equal(graph.build(fill_and_stack())(40_000)[:, 0], np.arange(40_000))
