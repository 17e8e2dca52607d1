import pickle
import random
import re
from pathlib import Path

import numpy as np
import pytest

from tedsl import TedslError, graph, te
from tedsl.graph.typing.infer import infer_type
from tedsl.ir import dtypes

SAMPLE = Path(__file__).with_name("sample_v1.tedsl").read_text("utf-8")
NAMES = [
    "",
    "0",
    "a b",
    'q"\\\n',
    "if",
    "Tensor",
    "add",
    "x.1",
    "é😀",
    "\ud800",
    "#",
    "?",
    "x'1",
    "inf",
]


def round_trip(program):
    mod = program if isinstance(program, graph.Module) else graph.Module.from_expr(program)
    text = str(mod)
    back = graph.parse(text.encode().decode())
    assert back == mod
    assert str(back) == text
    return back


def test_the_sample_of_version_one_prints_as_it_reads_and_runs():
    mod = graph.parse(SAMPLE)
    assert str(mod) == SAMPLE
    run, x = graph.build(mod), np.ones((2, 3), "float32")
    assert (run(x, True), run({"input:0": x, "flag": False})) == (12, 17)


def test_text_saved_on_windows_reads_the_same():
    assert graph.parse("\ufeff" + SAMPLE.replace("\n", "\r\n")) == graph.parse(SAMPLE)


def test_the_prelude_and_tensor_arrays_round_trip_and_pickle():
    p = graph.Prelude()
    p.get_var("tensor_array", "int8")
    p.get_var_static("tensor_array", "float32", (graph.Any(), 2))
    round_trip(infer_type(p.mod))
    assert pickle.loads(pickle.dumps(p.mod)) == p.mod
    assert graph.structural_equal(pickle.loads(pickle.dumps(p.mod["rev"])), p.mod["rev"])
    assert graph.Prelude(round_trip(p.mod)).mod == p.mod


@pytest.mark.parametrize("dtype", dtypes.ALL)
def test_constants_keep_every_bit(dtype):
    rng = np.random.default_rng(0)
    arrays = [np.zeros((0, 3), dtype)]
    for shape in [(), (1,), (2, 3), (5, 5)] * 5:
        bits = rng.bytes(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        array = np.frombuffer(bits, "int8") > 0 if dtype == "bool" else np.frombuffer(bits, dtype)
        arrays.append(array.reshape(shape))
    if dtypes.is_float(dtype):
        arrays += [np.array([np.nan, np.inf, -np.inf, -0.0], dtype), -np.array(np.nan, dtype)]
    back = round_trip(graph.Tuple(arrays))["main"].body.fields
    assert [(c.data.shape, c.data.tobytes()) for c in back] == [
        (a.shape, a.tobytes()) for a in arrays
    ]


@pytest.mark.parametrize("name", NAMES)
def test_anything_may_have_any_name(name):
    header, parameter = graph.GlobalTypeVar(name), graph.TypeVar(name)
    make = graph.Constructor(name, [parameter], header)
    mod, function, size, other = graph.Module(), graph.GlobalVar(name), te.var(name), te.var(name)
    mod[header] = graph.TypeData(header, [parameter], [make])
    x, y, z = graph.var(name, (size, other)), graph.var(name, ()), graph.var(name)
    clause = graph.Clause(graph.PatternConstructor(make, [graph.PatternVar(z)]), z + y)
    mod[function] = graph.Function(
        [x, y], graph.Match(make(graph.reshape(x, size * other)), [clause])
    )
    assert [param.name for param in round_trip(mod)[name].params] == [name, name]


def test_sizes_and_attributes_of_every_form_round_trip():
    n, m = te.var("n"), te.var("m")
    x, y = graph.var("x", (1, 2, n, m)), graph.var("y", (m, n))
    bound = graph.var("bound", (), "int32")
    boxes = graph.vision.get_valid_counts(graph.var("boxes", (1, 4, 6)), 0.5)
    values = [
        graph.nn.upsampling(x, 1.5, 2.25),
        graph.nn.max_pool2d(x, 3, 2, 1, ceil_mode=True) * n,
        graph.strided_slice(x + y, [None, 1, -n // 2], [1, None, m - 1], [1, -1, 3]),
        graph.strided_slice(x, [0, bound], [1, 2]),
        graph.clip(x, -np.inf, 1e-300) * float("nan") + 2**63,
        graph.einsum("ij,ij->", y, y),
        graph.vision.nms(boxes[1], boxes[0], boxes[2], iou_threshold=graph.const(0.3)),
    ]
    round_trip(infer_type(graph.Module.from_expr(values)))


def test_sharing_and_binding_of_every_form_round_trip():
    x, c, f = graph.var("x", ()), graph.var("c", (), "bool"), graph.var("f")
    a, shared = graph.var("a", ()), graph.exp(x)
    function = graph.Function([a], graph.If(c, a, f(a)))
    inner = graph.Let(a, shared, graph.Let(a, a + 1, a) * a)
    values = [graph.If(c, shared, inner), graph.If(c, x, shared), graph.Let(f, function, function)]
    round_trip(graph.Function([x, c], graph.Tuple(values)))


def test_thousands_of_lets_are_not_nesting():
    names = [graph.var(f"v{k}", ()) for k in range(3000)]
    body = names[-1]
    for name, previous in zip(names[:0:-1], names[-2::-1], strict=True):
        body = graph.Let(name, -previous, body)
    round_trip(body)


@pytest.mark.parametrize(
    "change",
    [
        ("%x, 2)", "%x, 2.0)"),
        ("[1, 16]", "[1, 15]"),
        ("DxA=", "DxE="),
        ("%0, %2, %0", "%0, %2, Leaf()"),
    ],
)
def test_modules_that_differ_are_not_equal(change):
    assert graph.parse(SAMPLE.replace(*change)) != graph.parse(SAMPLE)


def test_a_users_operator_prints_by_name_and_must_be_registered():
    op = graph.register_op(lambda x, by=1: x + by, "my op")
    text = str(round_trip(op(graph.var("x", (2,)), by=3)))
    assert '"my op"(%x, by=3)' in text
    with pytest.raises(graph.ParseError, match="there is no operator 'your op'"):
        graph.parse(text.replace("my op", "your op"))


def test_a_syntax_error_has_a_line_a_column_and_a_caret():
    with pytest.raises(graph.ParseError) as error:
        graph.parse("tedsl graph 1\ndef @main(%x) {\n  add(%x %x)\n}")
    assert (error.value.line, error.value.column) == (3, 10)
    assert str(error.value).splitlines() == [
        "line 3, column 10: expected `,` or `)`, but found '%'",
        "    add(%x %x)",
        "           ^",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f() { %y }", "variable is not defined here"),
        ("def @f() { @g() }", "'g' is not defined"),
        ("def @f(%x: Foo) { %x }", "'Foo' is not defined"),
        ("def @f(%x: Tensor[(n,), int8]) { %x }", "put `size n` above"),
        ("def @f(%x: Tensor[(-1,), int8]) { %x }", "cannot be negative"),
        ("def @f() { () } def @f() { () }", "'f' is defined twice"),
        ("def @f(%x) { exp(%x, axis=1) }", "exp has no attribute 'axis'"),
        ("def @f() { int8([[1], [2, 3]]) }", "must all have one shape"),
        ("def @f() { int8(300) }", "outside the range of int8"),
        ("def @f() { $0 }", "there is no `data"),
        ('data $0: Tensor[(2,), int8] = "AA=="', "takes 2 bytes, but this is 1"),
        ('def @"f() { () }', "a quote that is never closed"),
        ("def @f() {" + "(" * 5000, "nested 1000 deep at most"),
        ("def @f() " + "{" * 5000, "nested 1000 deep at most"),
        ("def @f(%x: " + "fn() -> " * 5000, "nested 64 deep at most"),
        ("def @f(%x) { match %x { " + "(" * 5000, "nested 64 deep at most"),
        ("def @f(%x) { sum(%x, axis=" + "(" * 5000, "nested 64 deep at most"),
        ("def @f() { " + "9" * 5000, "400 digits at most"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_is_refused_with_its_cause(text, message):
    with pytest.raises(graph.ParseError, match=message):
        graph.parse(f"tedsl graph 1\n{text}")


@pytest.mark.parametrize(
    ("text", "message"), [("", "tedsl graph 1"), ("tedsl graph 2", "version 1")]
)
def test_the_version_line_is_required(text, message):
    with pytest.raises(graph.ParseError, match=message):
        graph.parse(text)


@pytest.mark.parametrize("seed", range(4))
def test_mutated_text_parses_and_round_trips_or_gets_a_located_error(seed):
    rng = random.Random(seed)
    tokens = re.findall(r'"[^"]*"|\w+|->|=>|\S', re.sub("#.*", "", SAMPLE))
    spare = [*tokens, *NAMES, "min", "select", "1e999", "9" * 30, "-", "//", "::", "weak", "\0"]
    for _ in range(400):
        mutated = list(tokens)
        for _ in range(rng.choice([1, 1, 2, 4])):
            start = rng.randrange(len(mutated))
            mutated[start : start + rng.randrange(3)] = rng.choices(spare, k=rng.randrange(3))
        text = re.sub(r" ?([.'%$]) ", r"\1", " ".join(mutated))
        try:
            mod = graph.parse(text)
        except graph.ParseError as error:
            assert error.line >= 1 and error.column >= 1 and str(error).endswith("^")
            continue
        round_trip(mod)
        try:
            infer_type(mod)
        except TedslError as error:
            assert str(error)


def test_a_parsed_data_type_is_found_by_name():
    mod = graph.parse("tedsl graph 1 type Coin { Heads, Tails }")
    assert mod.get_constructor("Tails").belong_to is mod.get_global_type_var("Coin")
