"""Default schedules for a GPU: their results, and what can be told of their speed without one."""

import numpy as np
import pytest

import schedules
import tedsl
import topi
from schedules.default import alternatives
from tedsl import graph, te
from tedsl.runtime.cuda.arrays import to_gpu
from tests.gpu.rig import toolkit
from tests.gpu.rig.driver import installed
from tests.programs import resnet18
from tests.topi.helpers import assert_same, random
from tests.topi.nn_oracles import convolve


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer_norm(x, scale, shift):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(
        x.var(-1, keepdims=True) + 1e-5
    ) * scale + shift


# A function of tensors, its oracle, the shapes of its arguments, and how many launches it takes.
CASES = {
    "matmul": (topi.matmul, np.matmul, [(512, 32), (32, 512)], 1),
    "dense": (
        lambda x, w: topi.nn.relu(topi.nn.dense(x, w)),
        lambda x, w: np.maximum(x @ w.T, 0),
        [(512, 24), (512, 24)],
        1,
    ),
    "softmax": (topi.nn.softmax, softmax, [(128, 1000)], 1),
    "layer norm": (topi.nn.layer_norm, layer_norm, [(128, 768), (768,), (768,)], 1),
    "transpose": (topi.transpose, np.transpose, [(256, 320)], 1),
    "sum": (topi.sum, np.sum, [(1 << 17,)], 2),
    "sums of rows": (lambda x: topi.sum(x, 1), lambda x: x.sum(1), [(256, 512)], 1),
    "maxima of columns": (lambda x: topi.max(x, 0), lambda x: x.max(0), [(4096, 64)], 2),
}


@pytest.mark.parametrize("name", CASES)
def test_there_are_no_spills_no_bank_conflicts_and_no_wasted_sectors(name):
    function, oracle, shapes, launches = CASES[name]
    arrays = [random(shape, seed=seed) for seed, shape in enumerate(shapes)]
    kernel = tedsl.jit(function, target="cuda").kernel(*arrays)
    with installed(counts=True) as fake:
        assert_same(kernel(*arrays), oracle(*arrays), 1e-3)
    assert len(fake.launches) == launches
    assert fake.traffic["sectors"] == fake.traffic["ideal sectors"]
    assert fake.traffic["bank conflicts"] == fake.traffic["local accesses"] == 0
    assert {(x["stack"], x["spills"]) for x in toolkit.assemble(kernel.get_source()).values()} == {
        (0, 0)
    }


def test_a_product_is_found_however_it_is_spelled():
    a, b = te.placeholder((1024, 64)), te.placeholder((1024, 64))
    distances = topi.sum((topi.expand_dims(a, 1) - b) ** 2, 2)
    assert (
        str(tedsl.lower(schedules.auto(distances, "cuda"), [a, b, distances])).count("= shared(")
        == 2
    )


def test_the_loop_of_a_large_product_is_nearly_all_multiply_adds():
    a, b = te.placeholder((4096, 4096)), te.placeholder((4096, 4096))
    c = topi.matmul(a, b)
    ptx = tedsl.build(schedules.auto(c, "cuda"), [a, b, c], "cuda").get_source()
    loop = max(ptx.split("$L__BB"), key=len)
    assert loop.count("fma.rn.f32") / loop.count(";") > 0.85
    assert [(x["spills"], x["registers"] <= 128) for x in toolkit.assemble(ptx).values()] == [
        (0, True)
    ]


@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.slow] * (x != "softmax")) for x in CASES]
)
def test_one_kernel_serves_all_sizes(name, gpu):
    function, oracle, shapes, _ = CASES[name]
    jitted = tedsl.jit(function, dynamic=True, target="cuda")
    for divisor in (7, 100):
        arrays = [random([n // divisor + 1 for n in shape]) for shape in shapes]
        assert_same(jitted(*arrays), oracle(*arrays), 1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"padding": 1}, {"strides": 2}, {"groups": 2, "dilation": 2}])
def test_the_candidates_that_lose_are_right_too(options, gpu):
    arrays = (
        random((2, 4, 9, 12), "int32"),
        random((10, 4 // options.get("groups", 1), 3, 2), "int32"),
    )
    args = [te.placeholder(array.shape, "int32") for array in arrays]
    y = topi.nn.relu(topi.nn.conv2d(*args, **options))
    wanted = tedsl.build(te.create_schedule(y), [*args, y])(*arrays)
    for s in alternatives(y, "cuda"):
        assert_same(tedsl.build(s, [*args, y], "cuda")(*arrays), wanted)


@pytest.mark.slow
def test_a_small_resnet_gives_what_it_gives_on_the_cpu(gpu):
    """Which is checked against PyTorch in tests/graph."""
    weights, image = resnet18.random_weights((8, 8, 16, 16), 10), random((1, 3, 32, 32))
    module = resnet18.resnet18(weights, image.shape)
    assert_same(graph.build(module, target="cuda")(image), graph.build(module)(image), 1e-4)


def test_the_weights_of_a_graph_go_to_the_gpu_once_and_are_saved_with_it(fake, tmp_path):
    x, w, data = graph.var("x", (graph.Any(), 2, 5, 5)), random((3, 2, 3, 3)), random((2, 2, 5, 5))
    y = graph.nn.relu(graph.nn.conv2d(x, graph.const(w), padding=1))
    function = graph.Function([x], graph.nn.softmax(graph.nn.batch_flatten(y)))
    graph.build(function, target="cuda").save(tmp_path / "model.tedsl")
    model, given = tedsl.load(tmp_path / "model.tedsl"), to_gpu(data)
    wanted = softmax(np.maximum(convolve(data, w, padding=1), 0).reshape(2, -1)).astype("float32")
    assert_same(model(data), wanted)
    fake.calls.clear()
    result = model(given)
    assert not fake.calls["cuMemcpyHtoDAsync_v2"] + fake.calls["cuStreamSynchronize"]
    assert_same(np.asarray(result), wanted)


@pytest.mark.slow
def test_pairwise_distances_are_right_in_tiles(gpu):
    a, b = random((500, 20), "int32"), random((520, 20), "int32", 1)
    distances = tedsl.jit(lambda a, b: ((a[:, None] - b) ** 2).sum(-1), target="cuda")
    assert "ld.shared" in distances.kernel(a, b).get_source()
    assert_same(distances(a, b), ((a[:, None] - b) ** 2).sum(-1))
