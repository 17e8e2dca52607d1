"""Products of narrow numbers: as users write them for `jit`, and as layers of a graph."""

from functools import partial

import numpy as np

import tedsl
import topi
from benchmarks.races import Function, Race, Races, floats, in_torch, integers
from tedsl import graph, te
from tedsl.arrays import numpy_dtype
from tedsl.te import Tensor, Value

SIDE, GROUP = 4096, 128


def _bytes(*shape: int, seed: int = 0, dtype: str = "int8") -> np.ndarray:
    return integers(256, *shape, seed=seed, dtype="uint8").view(dtype)


def _exact(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    product = a.astype("float64") @ b.astype("float64")
    return product.astype("int32" if a.dtype.kind in "iu" else a.dtype)


def _in_float32(function: Function, *arrays: np.ndarray) -> dict[str, Function]:
    wide = [array.astype("float32") for array in arrays]
    return {"tedsl, float32": lambda *_: function(*wide)}


def _widening(a: Tensor, b: Tensor) -> Tensor:
    k = te.reduce_axis((0, a.shape[1]), name="k")
    return te.compute(
        (a.shape[0], b.shape[1]),
        lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), axis=k),
    )


def matmul(dtype: str) -> Race:
    """Both operands are arguments, so the kernel has to pack one."""
    if dtype.endswith("int8"):
        define, inputs = _widening, [_bytes(512, 512, dtype=dtype), _bytes(512, 512, seed=1)]
    else:
        define, inputs = (
            topi.matmul,
            [floats(512, 512, seed=n).astype(numpy_dtype(dtype)) for n in (0, 1)],
        )
    peers = _in_float32(tedsl.jit(topi.matmul), *inputs)
    return Race(define, inputs, peers, oracle=_exact, in_mean=False)


def layer(dtype: str) -> Race:
    """128 x 768 x 768, with a constant weight."""
    if dtype == "int8":
        x, w, result = _bytes(128, 768), _bytes(768, 768), "int32"
    else:
        x, w = (floats(n, 768).astype(numpy_dtype(dtype)) for n in (128, 768))
        result = dtype

    def built(weight: np.ndarray, out_dtype: str) -> Function:
        data = graph.var("x", x.shape, weight.dtype)
        return graph.build(graph.nn.dense(data, weight.T, out_dtype=out_dtype))

    peers = _in_float32(built(w.astype("float32"), "float32"), x)
    oracle = partial(_exact, b=w)
    return Race(built(w, result), [x], peers, oracle=oracle, is_built=True, in_mean=False)


def _scaled_by_group(w: Tensor, scales: Tensor, x: Tensor) -> Tensor:
    group, inner = te.reduce_axis((0, SIDE // GROUP), "g"), te.reduce_axis((0, GROUP), "k")

    def element(n: Value) -> Value:
        k = group * GROUP + inner
        if w.dtype == "int8":
            code = w[n, k].astype("float32")
        else:
            code = (w[n, k // 2] >> (k % 2 * 4) & 15).astype("float32") - 8
        return te.sum(te.sum(code * x[k], axis=inner) * scales[n, group], axis=group)

    return te.compute((SIDE,), element, name="product")


def matrix_vector(bits: int) -> Race:
    """PyTorch's packed kernels get bfloat16, their fast case, and for int8 one scale for a row."""
    import torch

    scales, x = np.abs(floats(SIDE, SIDE // GROUP)), floats(SIDE)
    narrow_x, narrow_scales = (
        torch.from_numpy(x[None]).bfloat16(),
        torch.from_numpy(scales).bfloat16(),
    )
    if bits == 8:
        stored = codes = _bytes(SIDE, SIDE)
        given = torch.tensor(codes), narrow_scales[:, 0].contiguous()
        call = partial(torch._weight_int8pack_mm, narrow_x, *given)
    else:
        stored = _bytes(SIDE, SIDE // 2, dtype="uint8")
        nibbles = np.stack([stored & 15, stored >> 4], -1).reshape(SIDE, SIDE).astype("int32")
        codes = nibbles - 8
        packed = torch._convert_weight_to_int4pack_for_cpu(torch.from_numpy(nibbles), 1)
        pairs = torch.stack([narrow_scales.T, torch.zeros_like(narrow_scales.T)], -1)
        call = partial(torch._weight_int4pack_mm_for_cpu, narrow_x, packed, GROUP, pairs)
    expected = ((codes * scales.repeat(GROUP, 1)) @ x).astype("float32")
    peers = {"PyTorch, packed": in_torch(lambda *_: call())}
    return Race(_scaled_by_group, [stored, scales, x], peers, oracle=lambda *_: expected)


PRODUCTS: Races = {
    **{f"{x} matmul": partial(matmul, x) for x in ("int8", "uint8", "float16", "bfloat16")},
    **{f"{x} layer": partial(layer, x) for x in ("int8", "float16", "bfloat16")},
    **{f"int{bits} matrix-vector": partial(matrix_vector, bits) for bits in (8, 4)},
}
