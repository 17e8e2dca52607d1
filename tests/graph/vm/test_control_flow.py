import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tedsl import BoundsError, DTypeError, ShapeError, graph
from tedsl.graph import Data
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.text.parser import parse_into
from tedsl.graph.vm import machine
from tedsl.graph.vm.values import EMPTY, PersistentList, cons

TYPES = {
    "INT": "Tensor[(), int32]",
    "BOOL": "Tensor[(), bool]",
    "ANY": "Tensor[(?,), int32]",
    "THREE": "Tensor[(3,), int32]",
    "SIZED": "Tensor[(n,), int32]",
}


def module(text):
    for short, full in TYPES.items():
        text = text.replace(short, full)
    return parse_into(graph.Prelude().mod, f"tedsl graph 1 size n {text}")


def without_natives(mod):
    """The module with every function run as its body says."""

    def plain(node):
        if isinstance(node, graph.Function):
            return graph.Function(node.params, node.body, node.ret_type, node.type_params)
        return None

    return mod.map_functions(lambda function: rewrite(function, plain))


@cache
def program(text):
    return graph.build(module(text))


def ints(*values):
    return np.array(values, "int32")


SUM_TO = """def @main(%k: INT) -> INT {
    if equal(%k, 0) { 0 } else { add(@main(subtract(%k, 1)), %k) } }"""


def test_deep_recursion_does_not_meet_pythons_limit():
    assert program(SUM_TO)(50_000) == sum(range(50_001))


def test_tail_calls_take_no_stack_and_endless_recursion_is_stopped(monkeypatch):
    monkeypatch.setattr(machine, "MOST_WAITING_CALLS", 10)
    is_even = program("""
        def @main(%k: INT) { if equal(%k, 0) { true } else { @odd(subtract(%k, 1)) } }
        def @odd(%k) { if equal(%k, 0) { false } else { @apply(@main, subtract(%k, 1)) } }
        def @apply(%f, %x) { %f(%x) }""")
    assert (is_even(5000), is_even(5001)) == (True, False)
    with pytest.raises(graph.GraphError, match="more than 10 calls deep"):
        program(SUM_TO)(-1)


def test_the_branch_not_taken_is_not_computed():
    pick = program("def @main(%x: ANY, %i: INT) { if less(%i, 2) { take(%x, %i) } else { -1 } }")
    assert (pick(ints(7, 8), 1), pick(ints(7, 8), 9)) == (8, -1)
    with pytest.raises(BoundsError):
        pick(ints(7), 1)


def test_closures_made_in_a_loop_keep_the_values_of_their_own_round():
    run = program("""def @main(%k: INT) {
        let %make = fn(%i: INT, %made: List[fn(INT) -> INT]) {
            if less(%i, %k) { %make(add(%i, 1), Cons(fn(%x) { multiply(%x, %i) }, %made)) }
            else { %made } };
        @map(fn(%f) { %f(10) }, %make(0, Nil())) }""")
    assert run(4) == [30, 20, 10, 0]


def test_a_variable_that_is_bound_again_means_its_innermost_value():
    x, a = graph.var("x", ()), graph.var("a", ())
    body = graph.Let(a, x + 1, graph.Tuple([graph.Let(a, x * 10, -a), graph.If(x > 0, a, x)]))
    assert graph.build(graph.Function([x], body))(2.0) == (-20, 3)


LIST_FUNCTIONS = """def @main(%xs: List[INT], %i: INT) { (
    @hd(%xs), @tl(%xs), @nth(%xs, %i), @update(%xs, %i, -1), @length(%xs), @rev(%xs), @sum(%xs),
    @map(fn(%x) { multiply(%x, %i) }, %xs), @concat(%xs, @tl(%xs)), @zip(%xs, @tl(%xs)),
    @foldl(fn(%a, %x) { subtract(%a, %x) }, 0, %xs),
    @foldr(fn(%x, %a) { subtract(%x, %a) }, 0, %xs),
    @foldr1(fn(%x, %a) { subtract(%x, %a) }, %xs), @filter(fn(%x) { less(%x, %i) }, %xs),
    @replicate(%i, 5), %xs) }"""


@pytest.mark.parametrize("change", [lambda mod: mod, without_natives], ids=["native", "as written"])
def test_the_prelude_agrees_with_python_lists(change):
    run = graph.build(change(module(LIST_FUNCTIONS)))
    for length, i in [(1, 0), (5, 3), (2000, 1500)]:
        xs = random.Random(length).sample(range(3000), length)
        alternating = sum(xs[::2]) - sum(xs[1::2])
        assert run(xs, i) == (
            *(xs[0], xs[1:], xs[i], [*xs[:i], -1, *xs[i + 1 :]], length, xs[::-1], sum(xs)),
            *([x * i for x in xs], xs + xs[1:], list(pairwise(xs)), -sum(xs)),
            *(alternating, alternating, [x for x in xs if x < i], [5] * i, xs),
        )


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        ("@hd(@tl(%xs))", graph.MatchError, "@hd: the list is empty"),
        ("@tl(@tl(%xs))", graph.MatchError, "@tl: the list is empty"),
        ("@nth(%xs, 1)", BoundsError, "index 1 is out of range for a list of length 1"),
        ("@update(%xs, -1, 0)", BoundsError, "index -1 is out of range"),
        ("match? Some(%xs) { Nothing => 1 }", graph.MatchError, "@main: no clause matches Some"),
    ],
)
def test_what_a_list_or_a_match_lacks_is_an_error_at_run_time(call, error, message):
    with pytest.raises(error, match=message):
        program(f"def @main(%xs: List[INT]) {{ {call} }}")([4])


def test_every_version_of_a_persistent_list_stays_as_it_was():
    rng = random.Random(0)
    versions = [
        (PersistentList.of(range(k)), list(range(k))) for k in (31, 32, 33, 1023, 1024, 1025)
    ]
    versions.append((EMPTY, []))
    for step in range(1500):
        ours, model = rng.choice(versions)
        if not model or step % 3 == 0:
            versions.append((cons(-step, ours), [-step, *model]))
        elif step % 3 == 1:
            versions.append((ours.tail(), model[1:]))
        else:
            i = rng.randrange(len(model))
            assert ours.get(i) == model[i]
            versions.append((ours.replaced(i, step), [*model[:i], step, *model[i + 1 :]]))
    assert all(list(ours) == model for ours, model in versions)


MIRROR = """type Tree[A] { Leaf, Node(Tree[A], A, Tree[A]) }
    def @main(%t: Tree[INT]) -> Tree[INT] { match %t {
        Node(Leaf, %x, Leaf) => Node(Leaf(), negative(%x), Leaf()),
        Node(%l, %x, %r) => Node(@main(%r), %x, @main(%l)),
        _ => %t } }"""


def test_data_values_go_in_and_come_out_at_any_depth():
    tree = leaf = Data("Leaf")
    for k in range(1, 5001):
        tree = Data("Node", tree, k, leaf)
    found, tree = [], program(MIRROR)(tree)
    while tree.constructor == "Node":
        _, value, tree = tree.fields
        found.append(value)
    assert found == [*range(5000, 1, -1), -1]


def test_constructors_called_on_constants_are_values_too():
    p = graph.Prelude()
    run = program("def @main(%xs: List[Option[INT]]) { @rev(%xs) }")
    nothing, some = run(p.Cons(p.Some(graph.const(3)), p.Cons(p.Nothing(), p.Nil())))
    assert (nothing.constructor, some.constructor, some.fields) == ("Nothing", "Some", (3,))


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        ((ints(1), ints(1)), DTypeError, "xs is a List.* must be a Python list, but got ndarray"),
        (([np.ones(1)], ints(1)), DTypeError, r"xs\[0\] must have dtype int32, but got float64"),
        (
            ([ints(1), ints(1, 2)], Data("Nothing")),
            ShapeError,
            r"xs\[1\] must have shape \(n,\) with n = 1",
        ),
        (
            ([ints(1)], Data("Leaf")),
            DTypeError,
            "Some with 1 or Nothing with 0 fields, but got Leaf",
        ),
    ],
)
def test_a_wrong_argument_is_named(args, error, message):
    with pytest.raises(error, match=message):
        program("def @main(%xs: List[SIZED], %y: Option[INT]) { %xs }")(*args)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def @f(%x: THREE) { %x } def @main(%a: ANY) { @f(%a) }", "argument 0 of @f"),
        (
            "def @f(%x: SIZED, %y: SIZED) { %x } def @main(%a: ANY) { @f(%a, int32([0, 0, 0])) }",
            "of @f",
        ),
        ("def @f(%x: THREE) { %x } def @main(%a: ANY) { @hd(@map(@f, Cons(%a, Nil()))) }", "of @f"),
        (
            "def @main(%a: ANY) { let %f: fn() -> THREE = fn() { %a }; %f() }",
            "result of %f of @main",
        ),
        ("def @main(%a: ANY) { let %b: THREE = %a; %b }", "%b of @main"),
        ("def @main(%a: ANY) -> THREE { if true { %a } else { %a } }", "the result of @main"),
        (
            "type B { B(THREE) } def @main(%a: ANY) { match B(%a) { B(%b) => %b } }",
            "argument 0 of B",
        ),
        ("def @f(%x: List[THREE]) { @hd(%x) } def @main(%a: ANY) { @f(Cons(%a, Nil())) }", "of @f"),
    ],
)
def test_a_size_that_inference_left_open_is_checked_at_run_time(text, message):
    assert_array_equal(program(text)(ints(1, 2, 3)), [1, 2, 3])
    with pytest.raises(ShapeError, match=f"{message} must have shape|{message}.0. must have shape"):
        program(text)(ints(1, 2))


def test_a_size_variable_is_known_in_regions_that_see_no_tensor_of_that_size():
    run = program("""def @main(%a: ANY) { @count(%a) }
        def @count(%x: Tensor[(2 * n + 1,), int32]) {
            @map(fn(%k) { multiply(arange(start=n), %k) }, Cons(3, Nil())) }""")
    assert_array_equal(run(ints(*range(7)))[0], [0, 3, 6])


def test_shapes_that_depend_on_data_change_from_round_to_round():
    sieve = program("""def @sieve(%left: ANY) -> List[INT] {
            if equal(ndarray_size(%left), 0) { Nil() } else {
                %first = take(%left, 0);
                %kept = squeeze(argwhere(mod(%left, %first)), axis=1);
                Cons(%first, @sieve(take(%left, %kept))) } }
        def @main(%k: INT) { @sieve(arange(2, %k, dtype="int32")) }""")
    assert sieve(30) == [2, 3, 5, 7, 11, 13, 17, 19, 23, 29]


def test_operators_on_both_sides_of_a_call_are_as_few_regions_as_can_be():
    mod = module("""def @unused(%x: INT) { exp(%x) } def @id[A](%x: A) -> A { %x }
        def @main(%x: THREE) {
            %a = negative(%x);
            let %b = @id((%x, %x));
            let %c = split(concatenate(%b), indices_or_sections=2);
            add(%a, multiply(%c.0, %c.1)) }""")
    vm = graph.build(mod).run
    assert len(vm.regions) == 1
    assert_array_equal(vm(ints(1, 2, 3)), [0, 2, 6])


class RandomProgram:
    """Graph values of int32, each beside a Python function from variables' values to its own."""

    def __init__(self, seed):
        self.rng, self.p = random.Random(seed), graph.Prelude()

    def binding(self, known, depth):
        name = graph.var("v", self.rng.choice([None, ()]), "int32")
        body, meaning = self.value([*known, (name, lambda env: env[name])], depth - 1)
        return name, body, lambda env, value: meaning({**env, name: value})

    def value(self, known, depth):
        if depth == 0:
            return self.rng.choice(known[-5:])
        (a, f), (b, g) = self.value(known, depth - 1), self.value(known, self.rng.randrange(depth))
        kind = self.rng.choice(["operator", "if", "let", "call", "match", "tuple"])
        if kind == "operator":
            made = (a * 3 + b) % 101, lambda env: (f(env) * 3 + g(env)) % 101
        elif kind == "tuple":
            made = graph.If(a < b, (a, b), (b, a))[1], lambda env: max(f(env), g(env))
        elif kind == "if":
            c, h = self.value(known, depth - 1)
            made = graph.If(b % 2 < 1, a, c), lambda env: h(env) if g(env) % 2 else f(env)
        else:
            name, body, h = self.binding(known, depth)
            if kind == "let":
                made = graph.Let(name, a, body), lambda env: h(env, f(env))
            elif kind == "call":
                function = graph.Function([name], body)
                made = function(function(a)), lambda env: h(env, h(env, f(env)))
            else:
                some = graph.PatternConstructor(self.p.Some, [graph.PatternVar(name)])
                clauses = [graph.Clause(some, body), graph.Clause(graph.PatternWildcard(), b)]
                match = graph.Match(graph.If(a < b, self.p.Some(a), self.p.Nothing()), clauses)
                made = match, lambda env: h(env, f(env)) if f(env) < g(env) else g(env)
        known.append(made)
        return made


@pytest.mark.parametrize("seed", range(12))
def test_a_random_program_with_shared_nodes_agrees_with_python(seed):
    x, y = graph.var("x", (), "int32"), graph.var("y", (), "int32")
    body, meaning = RandomProgram(seed).value([(x, lambda e: e[x]), (y, lambda e: e[y])], 4)
    mod = graph.Module.from_expr(graph.Function([x, y], body))
    assert graph.parse(str(mod)) == mod
    run = graph.build(mod)
    for a, b in [(1, 2), (7, 4), (50, 33), (8, 8)]:
        assert run(a, b) == meaning({x: a, y: b})


def test_branches_may_be_nested_hundreds_deep():
    xs, p = graph.var("xs"), graph.Prelude()
    flag, body = graph.var("flag", (), "bool"), graph.const(-1)
    for k in range(300):
        nil = graph.Clause(graph.PatternConstructor(p.Nil), k)
        body = graph.If(
            flag, graph.Match(xs, [nil, graph.Clause(graph.PatternWildcard(), body)]), k
        )
    run = graph.build(graph.Function([flag], graph.Let(xs, p.Cons(flag, p.Nil()), body)))
    assert (run(True), run(False)) == (-1, 299)


def test_results_share_no_memory_with_arguments_constants_or_each_other():
    x = ints(1, 2)
    run = program("def @main(%x: ANY) { (Cons(%x, @replicate(2, negative(%x))), int32([5])) }")
    (same, first, second), constant = run(x)
    for array in (same, first, constant):
        array += 1
    assert (x.tolist(), second.tolist(), run(x)[1].tolist()) == ([1, 2], [-1, -2], [5])


def test_main_cannot_take_or_return_a_function():
    with pytest.raises(graph.GraphError, match="cannot take or return a function"):
        program("def @main() { @sum }")


def test_a_function_cannot_claim_native_code_that_does_not_fit_it():
    with pytest.raises(graph.GraphError, match="no native function 'nth' of type"):
        program('def @f(%x: ANY) with(native="nth") { %x } def @main(%x: ANY) { @f(%x) }')


def test_threads_may_share_an_executable():
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(program(SUM_TO), range(0, 3000, 100)))
    assert totals == [k * (k + 1) // 2 for k in range(0, 3000, 100)]


def test_an_executable_unpickles_without_compiling(monkeypatch):
    saved = pickle.dumps(program(LIST_FUNCTIONS))
    expected = program(LIST_FUNCTIONS)([3, 1, 2], 2)
    monkeypatch.delattr("tedsl.graph.driver.regions.cached")
    assert pickle.loads(saved)([3, 1, 2], 2) == expected


def test_an_lstm_over_a_sequence_of_any_length_matches_pytorch():
    torch = pytest.importorskip("torch")
    from tests.programs.loops import lstm

    torch.manual_seed(0)
    theirs = torch.nn.LSTM(5, 16)
    w_x, w_h, b_x, b_h = (weight.detach().numpy() for weight in theirs.parameters())
    run = graph.build(lstm(w_x, w_h, b_x + b_h))
    for steps in (1, 7, 40):
        x = torch.randn(steps, 1, 5)
        assert_allclose(run(x.numpy()), theirs(x)[0].detach().numpy(), atol=1e-5)
