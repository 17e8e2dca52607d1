import itertools
import random

from tedsl.arith import simplify
from tedsl.graph.backend.memory import Lifetime, padded_bytes, plan_arena
from tedsl.ir import Const, new_var, substitute


def test_a_chain_of_any_length_needs_two_buffers():
    offsets, total = plan_arena([Lifetime(Const(128), n, n + 1) for n in range(5000)])
    assert total.value == 256
    assert {offset.value for offset in offsets} == {0, 128}


def test_a_small_buffer_leaves_the_large_slot_for_a_large_one():
    sizes_and_steps = [(6400, 0, 1), (64, 1, 1), (64, 2, 4), (6400, 3, 4)]
    _, total = plan_arena([Lifetime(Const(size), *steps) for size, *steps in sizes_and_steps])
    assert total.value == 6464


def test_live_buffers_never_overlap_whatever_the_symbolic_sizes_are():
    rng, n, m = random.Random(0), new_var("n", "size"), new_var("m", "size")
    shapes = [(n,), (n, m), (m, m, Const(3)), (Const(1000),), (n + 1, Const(7))]
    lifetimes = [
        Lifetime(padded_bytes(rng.choice(shapes), "float32"), step, step + rng.randrange(6))
        for step in range(40)
    ]
    offsets, total = plan_arena(lifetimes)
    for sizes in [(0, 0), (1, 500), (5000, 1), (64, 64)]:
        known = {n: Const(sizes[0]), m: Const(sizes[1])}
        spans = [
            [simplify(substitute(end, known)).value for end in (offset, offset + life.size)]
            for offset, life in zip(offsets, lifetimes, strict=True)
        ]
        assert max(stop for _, stop in spans) <= simplify(substitute(total, known)).value
        assert all(start % 64 == 0 for start, _ in spans)
        for a, b in itertools.combinations(range(len(spans)), 2):
            if lifetimes[b].first <= lifetimes[a].last:
                assert spans[a][1] <= spans[b][0] or spans[b][1] <= spans[a][0]
