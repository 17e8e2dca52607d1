"""NumPy's syntax and functions give NumPy's shapes, dtypes and values."""

import math

import numpy as np
import pytest

import tedsl
from tedsl import graph, te
from tedsl.lang import producers_first
from tedsl.lang.interpreter import interpret
from tedsl.tracing import syntax
from tests.tracing.against_numpy import assert_same, interpreted

rng = np.random.default_rng(0)
ARRAYS = {
    "x": rng.standard_normal((3, 4)).astype("float32"),
    "t": rng.standard_normal((2, 3, 4)),
    "v": np.array([0.5, -1.25, 2.0, 0.5]),
    "n": np.array([[1, np.nan, 3], [np.nan, np.nan, np.nan], [np.inf, 0, -2]], "float32"),
    "k": np.array([2, 0, -1, 2], "int32"),
    "u": np.array([[7, 200, 3], [0, 15, 255]], "uint8"),
}
TAPS = np.array([0.25, 0.5, 0.25], "float32")

INDEXING = """
    x[1:], x[:, ::-2], x[-1], x[-1, -2], x[None, ..., 1], t[1, :, None, -3:3], x[5:2], x[...]
    x[1][2], x[-100:100], x[()], t[..., 0, 0], v[k[0]], v[k[2]]
    x[:, k], t[:, :, [3, 0]], t[[0, 1], :, [1, 2]], t[:, [[0], [2]], [1, 2]], t[0, :, k], v[k]
    t[:, 1, k], x[np.array([0, 2]), 1:], t[[1], None, [2]], x[[]], x[True], x[np.int64(1)]
    x[x > 0], t[:, x > 0], x[x[:, 0] > 0], x[np.array([True, False, True])], t[1, x[:, 0] > 0, 2]
    x.T, t.mT, x.size, len(x), [row.sum() for row in x], x.real, +x, x.flatten(), x.copy()
"""
LOOKUPS = """
    np.delete(x, [0, -1], 1), np.delete(x, slice(2, 7)), np.insert(x, 1, v, 0), np.insert(v, -1, 3)
    np.compress(v > 0, x, 1), np.extract(x > 0, x), np.choose(k % 2, [x, v]), np.isin(k, [2, 5])
    np.resize(v, (3, 3)), np.diagflat(x[:2, :2], 1), np.block([[x, x], [v, v]]), np.atleast_3d(v)
    np.apply_along_axis(np.cumsum, 1, t), np.apply_along_axis(np.sum, 0, x), np.vander(v, 3)
    np.unravel_index(t.argmax(), t.shape), np.ravel_multi_index((k % 3, k), (3, 2), mode="wrap")
    np.partition(v, 1)[1], v[np.argpartition(v, 3)[3]], np.lexsort((-v, k)), x.flat[5:7]
    np.unique(u % 5, True, True, True), np.unique(np.stack([k, k]), axis=1), x.view("int32")
    np.cumulative_sum(v), np.nancumsum(n, 1), np.nanprod(n, 1), np.isposinf(n), np.isneginf(-n)
    np.array_equal(x, x * 1), np.array_equal(x, v), np.linalg.matmul(x, v), np.linalg.outer(v, v)
    np.linalg.vector_norm(t, axis=(0, 2), ord=3), np.linalg.vector_norm(x, keepdims=True, ord=0)
    np.bitwise_count(k), np.ldexp(v, k), np.logaddexp2(x, v)
"""
SHAPES = """
    x.reshape(2, -1), x.reshape((4, 3), order="F"), np.reshape(t, -1), x.T.ravel(), x.ravel("F")
    t.transpose(1, 0, 2), np.swapaxes(t, 0, -1), np.moveaxis(t, 0, -1), np.permute_dims(t)
    np.expand_dims(x, (0, -1)), x[None].squeeze(0), np.atleast_1d(v[0]), np.atleast_2d(v)
    np.flip(t, (0, 2)), np.fliplr(x), np.flipud(x), [np.rot90(x, n) for n in range(4)]
    np.broadcast_to(v, (2, 4)), np.broadcast_arrays(x, v), np.matrix_transpose(t), np.real(x)
    x.diagonal(), np.diagonal(t, 1, 2, 1), np.diag(x, -1), np.diag(v), np.diag(v, 1), np.diag(v, -2)
    np.split(x, 2, 1), np.array_split(v, 3), np.hsplit(x, [1, 3]), np.vsplit(x, 3), np.unstack(x)
    np.lib.stride_tricks.sliding_window_view(x, (2, 3)), np.shape(x), np.ndim(x), np.size(x, 1)
    np.concatenate([x, x * 2], 1), np.concatenate([v, TAPS, [1]]), np.stack([v, v], -1)
    np.vstack([x, v]), np.hstack([v, k]), np.dstack([x, x]), np.column_stack([v, x.T])
    np.append(v, 1.0), np.tile(v, (2, 2)), x.repeat(2, 0), np.repeat(v, [1, 0, 2, 1])
    np.roll(x, 1), np.roll(x, (-1, 6), (0, 1)), np.roll(v, 0), np.tril(x), np.triu(t, 1)
    [np.pad(x, (1, 2), mode) for mode in ("constant", "edge", "reflect", "symmetric", "wrap")]
    np.pad(x, ((0, 1), (2, 0)), constant_values=7), np.pad(x, 1, constant_values=(4, 6))
    np.take(x, k, 1), x.take(5), np.take_along_axis(x, x.argsort(1), 1), np.meshgrid(v, k[:3])
    np.diff(x), np.diff(x, 2, 0), np.diff(x > 0), np.diff(v, prepend=0), np.diff(u)
    np.gradient(x), np.gradient(k, 0.5), np.nonzero(x > 0), np.flatnonzero(k), np.argwhere(u)
"""
CREATION = """
    np.zeros_like(x), np.ones_like(u, float), np.full_like(k, 2.7), np.empty_like(x).shape
    np.zeros(3, like=x), np.ones((2, 2), "int8", like=x), np.full(2, 1.5, like=x)
    np.eye(2, 3, 1, like=x), np.identity(2, like=x), np.arange(1, 7, 2, like=x), np.copy(x)
    np.array([v[0], v[1]], like=x), np.asarray(TAPS, like=x), np.asanyarray([1, 2], like=x)
    np.ascontiguousarray(x.T, like=x), np.empty(2, like=x).shape, np.zeros_like(x, shape=2)
    np.linspace(v.min(), v.max(), 5), np.astype(x, int), x.astype(np.result_type(x, v))
    x[:, :3] * TAPS, TAPS + x[:, 1:], v[0] * TAPS, np.float32(2) * v, TAPS @ x
"""
UFUNCS = """
    np.exp(x), np.sqrt(u), np.abs(k), np.fabs(k), np.square(u), np.reciprocal(x), np.rint(k)
    np.maximum(x, 0), np.minimum(v, x), np.add(u, 100), np.divide(k, 2), np.power(x, 3)
    np.logical_and(x, k), np.logical_not(k), np.invert(u), np.sign(n), np.isfinite(n)
    np.logaddexp(x, v), np.logaddexp(n, n), np.fmax(n, 1), np.fmin(n, n.T), np.fmod(k, -2)
    np.heaviside(k, 0.5), np.deg2rad(x), np.degrees(k), np.divmod(k, 2), np.modf(v)
    np.float_power(k, 2), np.add(k, k, dtype="float32"), np.exp(v[0]), np.greater(v[0], 0)
    np.tan(x), np.arctan2(x, v), np.hypot(x, 2), np.log10(u), np.cbrt(x), np.signbit(n[2])
    np.add.outer(v, x), np.add.reduce(u), np.maximum.reduce(x, 1, keepdims=True)
    np.multiply.accumulate(k), np.logaddexp.reduce(x, 1), np.logical_or.reduce(x > 1, None)
    np.where(x > 0, x, 0), np.where(x > 0, 1.0, 0), np.where(k), np.where(v[0] > 0, x, v)
    np.clip(x, -0.5, 0.5), x.clip(v, None), np.clip(u, min=5), np.select([k > 1, k < 0], [v, 3])
    np.round(x, 1), np.around(u, -1), x.round(), np.sinc(k), np.nan_to_num(n, nan=2), np.fix(v)
    round(v.sum(), 1), round(x.max(), 2), round(v.min()) * np.arange(3)
    np.isclose(n, n), np.allclose(x, x + 1e-9), np.polyval([1, -2, 3], x), np.polyval(v, x)
"""
REDUCTIONS = """
    x.sum(), u.sum(0), np.sum(t, (0, 2), keepdims=True), u.sum(dtype="uint8"), np.prod(k)
    np.sum(x, where=x > 0, initial=2), x.max(1), np.amin(u), np.max(x, where=x < 0, initial=-9)
    u.mean(1), np.mean(x, 0, where=x > -9), x.var(ddof=1), np.std(u, 0), np.ptp(x, 1), np.amax(v)
    x.argmax(), np.argmin(t, 1, keepdims=True), (x > 0).any(0), np.all(u), np.count_nonzero(u, 1)
    x.cumsum(1), np.cumprod(k), np.average(x, 1, v), np.average(k), np.min(v)
    np.nansum(n, 1), np.nanmean(n, 0), np.nanmax(n, 1), np.nanmin(n), np.nanstd(n[:2], 1)
    np.nanvar(x), [np.linalg.norm(v, p) for p in (None, 0, 1, 3, np.inf)], np.linalg.norm(u, axis=1)
    [np.linalg.norm(x, p) for p in ("fro", 1, -np.inf)]
    np.sort(x, 0), np.argsort(k, kind="stable"), np.median(x, 1), np.median(n, 0), np.unique(k)
    np.quantile(t, [0.1, 1], (0, 1)), np.percentile(u, 30, keepdims=True)
    np.searchsorted(np.sort(v), v, "right"), np.digitize(x, [-1, 0, 1]), np.digitize(v, [1, 0.5])
    np.interp(x, [-1, 0, 1], v[:3]), np.interp(k, [0, 1], [5, 7], -1, 9)
    np.trapezoid(x), np.trapezoid(x.T, v[:3] * 2), np.bincount(abs(k))
    np.bincount(u[0] % 4, v[1:], 6)
    np.histogram(x, 4), np.histogram(u, 3, (0, 255)), np.histogram(v, [-2, 0.5, 2], density=True)
    np.histogram(v, 2, weights=v), np.cov(x), np.cov(v), np.cov(x, x, rowvar=False), np.corrcoef(x)
"""
PRODUCTS = """
    x @ v, t @ x.T, x.dot(x.T), np.dot(v, 2), np.dot(x.T, t), np.matmul(u, u.T), np.vdot(x, x)
    np.inner(x, t), np.outer(v, x), np.tensordot(t, x), np.tensordot(t, x, (1, 0)), np.vecdot(x, v)
    np.einsum("ij,kij->k", x, t), np.einsum("ij->ji", x), np.einsum("ij->", x), np.trace(x, 1)
    np.kron(x, k), np.cross(x[:, :3], v[1:]), np.linalg.multi_dot([v, x.T, x])
    [np.linalg.matrix_power(x[:, :3], p) for p in (0, 5)]
    [np.convolve(v, TAPS, mode) for mode in ("full", "same", "valid")], np.convolve(v[:2], v)
    [np.correlate(v, v[:2], mode) for mode in ("full", "same")], np.correlate(v[:2], v, "same")
"""
FOR_TENSORS = """
    np.maximum.accumulate(x, 1), np.bitwise_xor.reduce(u), np.subtract.reduce(v), x * v[:1].item()
    x + [1, 2, 3, 4], [1, 2, 3] @ x
"""


def lines(*tables):
    return [line.strip() for table in tables for line in table.strip().splitlines()]


def function_of(line):
    return eval(f"lambda {', '.join(ARRAYS)}: ({line})")


def as_traced(results):
    """Python's integers are int32 in a kernel's results."""
    return tedsl.lang.nested.map_leaves(lambda r: np.int32(r) if type(r) is int else r, results)


def expected(line):
    with np.errstate(all="ignore"):
        return as_traced(function_of(line)(*ARRAYS.values()))


EVERY = lines(INDEXING, LOOKUPS, SHAPES, CREATION, UFUNCS, REDUCTIONS, PRODUCTS)
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("line", EVERY + lines(FOR_TENSORS))
def test_on_tensors(line):
    assert_same(interpreted(function_of(line), *ARRAYS.values()), expected(line))


@pytest.mark.parametrize("line", [*lines(INDEXING)[:3], *lines(SHAPES)[8:15], *lines(PRODUCTS)[:3]])
def test_with_symbolic_sizes(line):
    assert_same(interpreted(function_of(line), *ARRAYS.values(), dynamic=True), expected(line))


@pytest.mark.parametrize("line", EVERY)
def test_graph_values_get_numpys_shapes_and_dtypes(line):
    values = [graph.var(name, array.shape, array.dtype) for name, array in ARRAYS.items()]
    results = tedsl.lang.nested.leaves(function_of(line)(*values))
    for result, wanted in zip(results, tedsl.lang.nested.leaves(expected(line)), strict=True):
        if not isinstance(result, int):
            assert result.dtype == np.asarray(wanted).dtype
            sizes = zip(result.shape, np.shape(wanted), strict=True)
            assert all(size == known for size, known in sizes if isinstance(size, int))


def test_a_graph_computes_what_numpy_does():
    def model(x, k):
        h = np.maximum(x[:, 1:] @ x[:2, :3].T, 0)
        return np.roll(h, 1, 0)[k[:2], -1] + h.sum(0) * TAPS[:2]

    x, k = graph.var("x", (3, 4)), graph.var("k", (4,), "int32")
    run = graph.build(graph.Function([x, k], model(x, k)))
    assert_same(run(ARRAYS["x"], ARRAYS["k"]), model(ARRAYS["x"], ARRAYS["k"]))


@pytest.mark.slow
@pytest.mark.parametrize("line", EVERY + lines(FOR_TENSORS))
def test_compiled(line):
    assert_same(tedsl.jit(function_of(line))(*ARRAYS.values()), expected(line))


def test_every_function_in_the_table_is_numpys_and_is_tested():
    tested = "".join(EVERY) + ".copyto .fill_diagonal"  # Those two assign.
    for name in syntax.FUNCTIONS:
        assert callable(eval(name, {"numpy": np}))
        assert f".{name.rpartition('.')[2]}" in tested


def test_numpys_functions_work_inside_a_formula():
    def mixed(x):
        centred = x - x.mean(0)
        return te.compute((3,), lambda i: np.where(x[i, 0] > 0, np.exp(centred[i, 1]), 1))[::-1]

    x = ARRAYS["x"]
    wanted = np.where(x[:, 0] > 0, np.exp((x - x.mean(0))[:, 1]), np.float32(1))[::-1]
    assert_same(tedsl.jit(mixed)(x), wanted)


def test_lists_of_tensors_and_pythons_own_functions():
    def function(v, k):
        scale = max(v[0], 0.7) * math.sqrt(v[2]) + min(v) + round(v[1], 1) + max(len(v), 2)
        sums = np.sum([v, v * scale], axis=0), np.mean([v[0], v.max()]), max("a", "b") == "b"
        return (
            sums,
            np.r_[0, k, 1:3],
            np.c_[v, k],
            divmod(v, 0.3),
            v[1].item() * v.astype("float32"),
        )

    arrays = ARRAYS["v"], ARRAYS["k"]
    assert_same(interpreted(function, *arrays), function(*arrays))


def test_a_matrix_times_its_transpose_is_one_triangle_and_its_mirror():
    def products(x):
        changed = x.copy()
        before = changed.T.copy()
        changed[0] = 1
        return x.T @ x, np.dot(x, x.T), before @ changed

    x, jitted = rng.standard_normal((100, 97)) / 10, tedsl.jit(products)
    assert_same(jitted(x), products(x))
    halved = [y.op.input_tensors[0].name == "matmul.lower" for y in jitted.trace(x).outputs]
    assert halved == [True, True, False]


def test_a_sum_of_what_a_mask_selects_moves_no_element():
    def sums(x, t, n):
        rows = x[:, 0] > 0
        chosen = x[x > 0].sum(), np.log(x[x > 0]).mean(), n[np.isfinite(n)].prod(), x[x > 9].any()
        return chosen, x[rows].mean(0), x[rows].sum(), t[t[..., 0] > 0].sum((0, -1))

    arrays = [ARRAYS[name] for name in "xtn"]
    assert_same(interpreted(sums, *arrays), sums(*arrays))
    stages = producers_first(y.op for y in tedsl.jit(sums).trace(*arrays).outputs)
    assert {op.definition.kind for op in stages if op.definition} == {"compute"}


def test_a_dtype_acts_as_numpys():
    def function(x):
        tests = x.dtype == np.float32, np.float64 == x.dtype, x.dtype != float, x.dtype == "float32"
        return tests, x.dtype.type(2) * x, x.dtype.kind == "f", x.dtype in (np.float16, np.float32)

    assert_same(interpreted(function, ARRAYS["x"]), function(ARRAYS["x"]))


@pytest.mark.parametrize(
    ("array", "is_formula"),
    [
        (np.zeros((2, 3), "float16"), True),
        (np.arange(7, -3, -2)[:, None], True),
        (np.eye(3, 5, 1), True),
        (np.tri(4, 3, -2, bool)[None], True),
        (np.triu(np.full((3, 4), -np.inf), 1), True),
        (np.tri(5, k=1, dtype=bool) ^ np.tri(5, k=-3, dtype=bool), True),
        (np.array([0.0, -0.0]), False),
        (np.array([0, 1, 3]), False),
        (np.array([[0, 1], [2, 0]]), False),
        (np.diag([1.0, 1.0, 2.0]), False),
    ],
)
def test_a_captured_array_with_a_pattern_is_a_formula(array, is_formula):
    tensor = syntax.array(array)
    assert bool(tensor.op.definition) == is_formula
    (found,) = interpret([tensor], {})
    assert (found.dtype, found.shape, found.tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )


def test_a_negative_index_counts_from_the_end_only_outside_a_formula():
    assert tedsl.jit(lambda v: v[-1])(ARRAYS["v"]) == 0.5
    with pytest.raises(tedsl.BoundsError):
        tedsl.jit(lambda v: te.compute((2,), lambda i: v[-1]))(ARRAYS["v"])


def test_a_row_that_a_formula_reads_adds_no_stage():
    x = te.placeholder((3, 4), name="x")
    row = x[1]
    assert te.compute((4,), lambda j: row[j] + x[0][j]).op.input_tensors == [x]


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        (
            "np.linalg.inv(x)",
            tedsl.DTypeError,
            "numpy.linalg.inv cannot be traced; call it outside",
        ),
        ("np.fft.fft(v)", tedsl.DTypeError, "numpy.fft.fft cannot be traced;.*topi.dft"),
        ("np.unwrap(v)", tedsl.DTypeError, "numpy.unwrap cannot be traced; write it"),
        ("np.float32(v)", tedsl.DTypeError, "use .astype"),
        ("np.gcd(k, k)", tedsl.DTypeError, "the ufunc gcd cannot be traced"),
        ("np.add.reduceat(v, [0])", tedsl.DTypeError, "numpy.add.reduceat cannot be traced"),
        ("np.sort(v, order='a')", tedsl.DTypeError, "numpy.sort cannot be traced with.*order"),
        ("x.tolist()", AttributeError, "tolist cannot be traced.*Return the tensor"),
        ("TAPS[k]", tedsl.DTypeError, "index one.*te.constant"),
        ("x if x.sum() > 0 else -x", tedsl.DTypeError, "no truth value.*if_then_else"),
        ("x[3]", tedsl.BoundsError, "index 3 is out of bounds for axis 0 with size 3"),
        ("x[0, 0, 0]", tedsl.BoundsError, r"3 axes is too long for the shape \(3, 4\)"),
        ("x[v]", tedsl.DTypeError, "must hold integers or bools, but holds float64"),
        ("x[v > 0]", tedsl.BoundsError, r"mask of shape \(4,\) does not match"),
        ("x[::0]", tedsl.ArgumentError, "step of a slice cannot be 0"),
        ("te.compute((3,), lambda i: x[i, :].sum())", tedsl.DefinitionError, "te.reduce_axis"),
    ],
)
def test_what_cannot_be_traced_says_how_to_write_it(line, error, message):
    with pytest.raises(error, match=message):
        interpreted(function_of(line), *ARRAYS.values())
