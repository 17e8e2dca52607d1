"""Random nodes: their distributions, and when they draw again."""

import numpy as np
import pytest

import tedsl
from tedsl import graph
from tedsl.errors import DTypeError
from tests.frontend.onnx.helpers import model

COUNT = 20_000


def built(text, **weights):
    return graph.build(graph.from_onnx(model(text, 22, **weights)))


def test_each_node_has_its_distribution():
    run = built(
        f"""(float[n] x) => (u, g, coin, kept, mask, chosen) {{
            u = RandomUniform<shape = [{COUNT}], low = 2.0, high = 6.0, dtype = 11>()
            g = RandomNormalLike<mean = -1.0, scale = 3.0>(x)
            coin = Bernoulli<dtype = 9>(x)
            kept, mask = Dropout(x, ratio, training)
            chosen = Multinomial<sample_size = {COUNT}>(logits)
        }}""",
        ratio=np.float32(0.2),
        training=True,
        logits=np.float32([[0, -np.inf, np.log(3)]]),
    )
    u, g, coin, kept, mask, chosen = run(np.full(COUNT, 0.3, "float32"), random_seed=0)
    assert [x.dtype for x in (u, g, coin, chosen)] == ["float64", "float32", "bool", "int32"]
    np.testing.assert_allclose([u.min(), u.mean(), u.max()], [2, 4, 6], atol=0.04)
    np.testing.assert_allclose([g.mean(), g.std()], [-1, 3], atol=0.1)
    np.testing.assert_allclose(
        [coin.mean(), mask.mean(), mask[coin].mean()], [0.3, 0.8, 0.8], atol=0.02
    )
    np.testing.assert_allclose(kept, mask * 0.3 / 0.8, 1e-6)
    np.testing.assert_allclose(np.bincount(chosen[0]) / COUNT, [0.25, 0, 0.75], atol=0.02)


def test_each_call_draws_again_unless_it_or_the_node_has_a_seed(tmp_path):
    run = built("""(float[8] x) => (a, b, fixed) {
        a = RandomUniformLike(x) b = RandomUniformLike(x) fixed = RandomUniformLike<seed = 5.0>(x)
    }""")
    run.save(tmp_path / "m.tedsl")
    loaded, x = tedsl.load(tmp_path / "m.tedsl"), np.zeros(8, "float32")
    (a, b, fixed), (again, _, same) = run(x), loaded({"x": x})
    assert len({*a, *b, *again}) > 20 and fixed.tolist() == same.tolist()
    assert np.array_equal(run(x, random_seed=3), loaded(x=x, random_seed=3))
    with pytest.raises(DTypeError, match="random_seed must be an integer"):
        run(x, random_seed=-1)


def test_each_step_of_a_loop_draws_again():
    run = built(
        """(int64 trips) => (y) {
            y = Loop(trips, "") <body = step (int64 n, bool go) => (bool on, float[2] draw) {
                on = Identity(go)
                draw = RandomNormal<shape = [2], seed = 1.0>()
            }>
        }"""
    )
    assert len(set(run(np.array(5)).ravel())) == 10
