"""For each ONNX operator, a function that draws a valid node: its inputs and attributes."""

from typing import NamedTuple

import numpy as np

F = np.float32
DRAWS = {}


class Node(NamedTuple):
    inputs: list
    attributes: dict
    outputs: int = 1


class Draw:
    """Random choices. `data` has the dtype that the node is tried in."""

    def __init__(self, rng, dtype):
        self.rng, self.dtype = rng, np.dtype(dtype)

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def ints(self, low, high, count):
        return [self.int(low, high) for _ in range(count)]

    def flags(self, *names):
        return {name: self.int(0, 1) for name in names}

    def shape(self, least=1, most=3):
        return self.ints(1, 5, self.int(least, most))

    def axis(self, shape):
        return self.int(-len(shape), len(shape) - 1)

    def axes(self, rank):
        chosen = self.rng.permutation(rank)[: self.int(1, rank)]
        return np.array([axis - rank * self.int(0, 1) for axis in chosen])

    def data(self, *shape):
        if self.dtype.kind == "f":
            return np.asarray(self.rng.standard_normal(shape) * 2, self.dtype)
        low, high = {"b": (0, 2), "u": (0, 10), "i": (-9, 10)}[self.dtype.kind]
        return np.asarray(self.rng.integers(low, high, shape), self.dtype)

    def positive(self, *shape):
        return np.asarray(abs(self.data(*shape)) + 1, self.dtype)

    def special(self, *shape):
        x = self.data(*shape)
        if self.dtype.kind == "f":
            odd = self.rng.choice([0, -0.0, 0.5, -2.5, 1, np.inf, -np.inf], shape)
            x = np.where(self.rng.random(shape) < 0.25, odd, x).astype(self.dtype)
        return x

    def narrower(self, shape):
        """A shape that broadcasts to this one."""
        return [self.pick(n, n, 1) for n in shape[self.int(0, len(shape)) :]]


def draws(names):
    def register(function):
        DRAWS.update({name: lambda d, name=name: function(d, name) for name in names.split()})
        return function

    return register


@draws("Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cosh Erf Exp Floor")
@draws("IsNaN Log Neg Reciprocal Relu Round Sigmoid Sign Sinh Sqrt Tanh")
def _unary(d, name):
    return Node([d.special(*d.shape(0))], {})


@draws("Celu Cos Elu Gelu HardSigmoid HardSwish LeakyRelu Mish Selu Shrink Sin")
@draws("Softplus Softsign Swish Tan ThresholdedRelu")
def _activation(d, name):
    attributes = {"alpha": d.pick(0.3, 1.5)} if name in ("Celu", "Elu", "Selu", "Swish") else {}
    attributes |= {"approximate": d.pick("none", "tanh")} if name == "Gelu" else {}
    attributes |= {"lambd": 1.5, "bias": 1.0} if name == "Shrink" else {}
    return Node([d.data(*d.shape(0))], attributes)


@draws("Add BitwiseAnd BitwiseXor Equal Greater LessOrEqual Max Mean Min Mul PRelu Sub Sum")
def _binary(d, name):
    shape = d.shape()
    return Node([d.data(*shape), d.data(*d.narrower(shape))], {})


@draws("Div Mod")
def _division(d, name):
    shape = d.shape()
    divisor = d.positive(*d.narrower(shape))
    divisor = np.asarray(-divisor) if d.dtype.kind != "u" and d.int(0, 1) else divisor
    fmod = {"fmod": d.dtype.kind == "f" or d.int(0, 1)} if name == "Mod" else {}
    return Node([d.data(*shape), divisor], fmod)


@draws("Pow")
def _power(d, name):
    exponents = (0, 1, 2, 3, 4) if d.dtype.kind != "f" else (-2, -1, -0.5, 0, 1.5, 2, 3, 7)
    dtype = d.pick(d.dtype, "float32", "int64")
    return Node([d.special(*d.shape()), np.asarray(d.pick(*exponents)).astype(dtype)], {})


@draws("Clip")
def _clip(d, name):
    return Node([d.data(*d.shape()), d.pick(None, d.data()), d.pick(None, d.data())], {})


@draws("Cast")
def _cast(d, name):
    return Node([d.positive(*d.shape())], {"to": d.pick(1, 2, 3, 6, 7, 9, 10, 11, 13)})


@draws("ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin")
@draws("ReduceProd ReduceSum ReduceSumSquare")
def _reduction(d, name):
    shape = d.shape(1, 2 if name == "ReduceProd" else 3)
    x = d.positive(*shape) if name == "ReduceLogSum" else d.data(*shape)
    return Node([x, d.pick(None, d.axes(x.ndim), d.axes(x.ndim))], d.flags("keepdims"))


@draws("ArgMax ArgMin Hardmax LogSoftmax LpNormalization Softmax")
def _along_an_axis(d, name):
    shape = d.shape()
    flags = d.flags("keepdims", "select_last_index") if name.startswith("Arg") else {}
    flags |= {"p": d.int(1, 2)} if name == "LpNormalization" else {}
    return Node([d.data(*shape)], {"axis": d.axis(shape), **flags})


@draws("CumSum")
def _cumsum(d, name):
    shape = d.shape()
    return Node([d.data(*shape), np.array(d.axis(shape))], d.flags("exclusive", "reverse"))


@draws("TopK")
def _top_k(d, name):
    shape = [d.int(1, 3), d.pick(5, 40, 700)][:: d.pick(1, -1)]
    axis = d.axis(shape)
    k = np.array([d.int(1, min(shape[axis], 20))])
    return Node([d.data(*shape), k], {"axis": axis, **d.flags("largest")}, 2)


@draws("Slice")
def _slice(d, name):
    x = d.data(*d.shape())
    axes = d.axes(x.ndim)
    starts, ends = (np.array(d.ints(-7, 7, len(axes))) for _ in range(2))
    return Node([x, starts, ends, axes, np.array([d.pick(1, 2, -1, -3) for _ in axes])], {})


@draws("Pad")
def _pad(d, name):
    x = d.data(*d.ints(5, 7, d.int(1, 3)))
    axes, mode = d.axes(x.ndim), d.pick("constant", "edge", "reflect", "wrap")
    return Node([x, np.array(d.ints(-1, 2, 2 * len(axes))), d.data(), axes], {"mode": mode})


@draws("Expand Tile")
def _repeat(d, name):
    shape = d.shape()
    if name == "Tile":
        return Node([d.data(*shape), np.array(d.ints(0, 3, len(shape)))], {})
    return Node([d.data(*d.narrower(shape)), np.array(d.narrower(shape), "int64")], {})


@draws("Concat")
def _concat(d, name):
    shape = d.shape()
    axis = d.axis(shape) % len(shape)
    sizes = d.ints(0, 3, d.pick(2, 3, 20))
    return Node([d.data(*shape[:axis], n, *shape[axis + 1 :]) for n in sizes], {"axis": axis})


@draws("DepthToSpace SpaceToDepth")
def _blocks(d, name):
    size = d.int(1, 3)
    mode = {"mode": d.pick("DCR", "CRD")} if name == "DepthToSpace" else {}
    return Node([d.data(2, 2 * size**2, size, 2 * size)], {"blocksize": size, **mode})


@draws("Trilu")
def _trilu(d, name):
    return Node([d.data(*d.shape(2)), np.array(d.int(-3, 3))], d.flags("upper"))


@draws("CenterCropPad")
def _crop(d, name):
    x = d.data(*d.shape())
    return Node([x, np.array(d.ints(1, 6, x.ndim))], {})


@draws("Gather GatherElements ScatterElements")
def _indexed(d, name):
    shape = d.shape()
    axis = d.axis(shape)
    at = d.rng.integers(-shape[axis], shape[axis], [d.int(1, n) for n in shape])
    if name != "ScatterElements":
        return Node([d.data(*shape), at.astype(d.pick("int32", "int64"))], {"axis": axis})
    how = d.pick("none", "add", "mul", "max", "min")
    return Node([d.data(*shape), at, d.data(*at.shape)], {"axis": axis, "reduction": how})


@draws("GatherND ScatterND")
def _points(d, name):
    shape, batch = d.shape(2), d.int(0, name == "GatherND")
    depth = d.int(1, len(shape) - batch)
    at = np.stack([d.rng.integers(-n, n, shape[0]) for n in shape[batch : batch + depth]], -1)
    if name == "GatherND":
        return Node([d.data(*shape), at], {"batch_dims": batch})
    updates = d.data(shape[0], *shape[depth:])
    return Node([d.data(*shape), at, updates], {"reduction": d.pick("add", "max")})


@draws("OneHot")
def _one_hot(d, name):
    at = d.rng.integers(-5, 5, d.shape())
    return Node([at, np.array([4]), F([-1, 3])], {"axis": d.int(-at.ndim - 1, at.ndim)})


@draws("Gemm")
def _gemm(d, name):
    (m, n, k), flags = d.ints(1, 6, 3), d.flags("transA", "transB")
    a, b = d.data(*[m, k][:: 1 - 2 * flags["transA"]]), d.data(*[k, n][:: 1 - 2 * flags["transB"]])
    return Node([a, b, d.data(*d.narrower([m, n]))], {"alpha": 0.5, "beta": 2.0, **flags})


@draws("MatMul")
def _matmul(d, name):
    (m, n, k), batch = d.ints(1, 6, 3), d.shape(0, 2)
    return Node([d.data(*batch, m, k), d.pick(d.data(k), d.data(*d.narrower(batch), k, n))], {})


@draws("LayerNormalization RMSNormalization")
def _layer_norm(d, name):
    shape = d.ints(2, 5, d.int(1, 3))
    axis = d.axis(shape)
    affine = [d.data(*shape[axis:]) for _ in range(1 + (name == "LayerNormalization"))]
    return Node([d.data(*shape), *affine], {"axis": axis, "epsilon": 0.01})


@draws("BatchNormalization GroupNormalization InstanceNormalization")
def _channel_norm(d, name):
    count, groups = 4 if name[0] == "B" else 2, {"num_groups": 2} if name[0] == "G" else {}
    x = d.data(2, 4, *d.ints(2, 4, d.int(1, 2)))
    return Node([x, *(d.positive(4) for _ in range(count))], groups)


@draws("LRN MeanVarianceNormalization")
def _image_norm(d, name):
    attributes = {"size": d.pick(1, 3, 5), "alpha": 0.1} if name == "LRN" else {}
    return Node([d.data(3, 4, 3, 3)], attributes)


def _window(d, rank):
    kernel = d.ints(1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": d.ints(1, 3, rank)}
    if d.int(0, 2) == 0:
        return attributes | {"auto_pad": d.pick("SAME_UPPER", "SAME_LOWER", "VALID")}
    pads = [d.int(0, size - 1) for size in kernel * 2]
    return attributes | {"pads": pads, "dilations": d.ints(1, 2, rank)}


@draws("Conv ConvTranspose")
def _convolution(d, name):
    rank, group = d.int(1, 2), d.int(1, 2)
    attributes = _window(d, rank) | {"group": group}
    w = d.data(4, 4 // group, *attributes["kernel_shape"])
    return Node([d.data(2, 4, *d.ints(5, 7, rank)), w, d.pick(None, d.data(4))], attributes)


@draws("AveragePool LpPool MaxPool")
def _pool(d, name):
    rank = d.int(1, 2)
    attributes = _window(d, rank)
    attributes |= d.flags("ceil_mode") if "pads" in attributes else {}
    attributes |= d.flags("count_include_pad") if name == "AveragePool" else {}
    return Node([d.data(1, 2, *d.ints(5, 8, rank))], attributes, d.int(1, 1 + (name == "MaxPool")))


@draws("Resize")
def _resize(d, name):
    mode = d.pick("nearest", "nearest", "linear", "cubic") if d.dtype.kind == "f" else "nearest"
    transforms = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric"
    attributes = {
        "mode": mode,
        "coordinate_transformation_mode": d.pick(*transforms.split()),
        "nearest_mode": d.pick("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
        **(d.flags("exclude_outside") if mode == "cubic" else {}),
        **(d.flags("antialias") if mode != "nearest" else {}),
    }
    x = d.data(1, 2, *d.ints(10, 21, 2))
    if d.int(0, 1):
        return Node([x, None, None, np.array([1, 2, *d.ints(1, 45, 2)])], attributes)
    scales = [d.pick(0.1, 0.2, 1 / 3, 0.4, 0.5, 0.8, 1.5, 1.6, 2, 3) for _ in range(2)]
    return Node([x, None, F([1, 1, *scales])], attributes)


@draws("GridSample")
def _grid_sample(d, name):
    attributes = {
        "mode": d.pick("nearest", "linear", "cubic"),
        "padding_mode": d.pick("zeros", "border", "reflection"),
    }
    grid = np.asarray(d.data(2, 3, 3, 2) / 3)
    return Node([d.data(2, 2, 4, 5), grid], attributes | d.flags("align_corners"))


@draws("RoiAlign")
def _roi_align(d, name):
    boxes = np.sort(d.positive(3, 2, 2), 1).reshape(3, 4)
    attributes = {"output_height": 2, "output_width": 3, "sampling_ratio": d.int(0, 2)}
    attributes["coordinate_transformation_mode"] = d.pick("half_pixel", "output_half_pixel")
    return Node([d.data(2, 2, 5, 6), boxes, np.array([1, 0, 1])], attributes)


@draws("NonMaxSuppression")
def _suppression(d, name):
    count = d.pick(1, 30, 200)
    limits = [np.array([d.pick(0, 3, 500)]), F([d.pick(0, 0.3)]), d.pick(None, F([1]))]
    inputs = [F(abs(d.data(2, count, 4))), F(d.data(2, 3, count)), *limits]
    return Node(inputs, d.flags("center_point_box"))


@draws("RNN GRU LSTM")
def _recurrent(d, name):
    gates, count = {"RNN": (1, 1), "GRU": (3, 2), "LSTM": (4, 3)}[name]
    direction = d.pick("forward", "reverse", "bidirectional")
    ways = 1 + (direction == "bidirectional")
    names = [d.pick("Sigmoid", "Tanh", "HardSigmoid", "Softsign") for _ in range(count * ways)]
    attributes = {"hidden_size": 3, "direction": direction, "activations": names}
    attributes |= d.flags("linear_before_reset") if name == "GRU" else {}
    weights = [d.data(ways, gates * 3, 2), d.data(ways, gates * 3, 3), d.data(ways, gates * 6)]
    return Node([d.data(4, 2, 2), *weights, d.pick(None, np.int32([4, 2]))], attributes, 2)


@draws("QuantizeLinear DequantizeLinear")
def _quantization(d, name):
    dtype, block = d.pick("uint8", "int8", "int16"), d.pick(0, 0, 2)
    shape = (3, 3) if block else d.pick((), (5,))
    scale = np.asarray(d.rng.choice([0.03, 0.5], shape), d.dtype if name[0] == "Q" else "float32")
    x = d.data(3, 5) if name[0] == "Q" else d.rng.integers(0, 127, (3, 5)).astype(dtype)
    zero = np.asarray(d.rng.integers(0, 99, shape), dtype)
    return Node([x, scale, zero], {"axis": 1, "block_size": block})


@draws("DynamicQuantizeLinear")
def _dynamic_quantization(d, name):
    return Node([d.data(*d.shape())], {}, 3)


@draws("NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss")
def _loss(d, name):
    rest, weight = d.shape(0, 2), d.pick(None, d.positive(4))
    labels = d.rng.integers(0, 4, (3, *rest))
    labels.flat[0] = 0
    attributes = {"reduction": d.pick("none", "sum", "mean"), **d.pick({}, {"ignore_index": 1})}
    return Node([d.data(3, 4, *rest), labels, weight], attributes)


@draws("Attention")
def _attention(d, name):
    heads, mask = d.pick(1, 2), d.pick(None, d.data(3, 3))
    inputs = [d.data(2, 2, 3, 4), d.data(2, heads, 3, 4), d.data(2, heads, 3, 4), mask]
    return Node(inputs, d.flags("is_causal") | d.pick({}, {"scale": 0.3}))


@draws("RotaryEmbedding")
def _rotary(d, name):
    inputs = [d.data(2, 2, 3, 8), d.data(9, 4), d.data(9, 4), d.rng.integers(0, 9, (2, 3))]
    return Node(inputs, d.flags("interleaved"))


@draws("Unique")
def _unique(d, name):
    shape = d.shape()
    attributes = d.flags("sorted") | d.pick({}, {"axis": d.axis(shape)})
    return Node([np.asarray(d.data(*shape) // 4)], attributes, 4)


@draws("Col2Im")
def _columns(d, name):
    rank = d.int(2, 3)
    block, strides, gaps, counts = (np.array(d.ints(1, 3, rank)) for _ in range(4))
    pads = np.array(d.ints(0, 3 - rank, 2 * rank))  # In 3-D, ONNX Runtime's defy the reference.
    image = (counts - 1) * strides + (block - 1) * gaps + 1 - pads[:rank] - pads[rank:]
    attributes = {"strides": strides.tolist(), "dilations": gaps.tolist(), "pads": pads.tolist()}
    return Node([d.data(2, 2 * block.prod(), counts.prod()), image, block], attributes)


@draws("DFT")
def _dft(d, name):
    flags, length = d.flags("inverse", "onesided"), d.pick(None, np.array(d.int(2, 12)))
    parts = 1 + flags["inverse"] if flags["onesided"] else d.int(1, 2)
    return Node([d.data(2, *d.ints(2, 9, 2), parts), length, np.array(d.pick(1, -2))], flags)


@draws("STFT")
def _stft(d, name):
    length = d.int(2, 12)
    inputs = [d.data(2, 30, 1), np.array(d.int(1, 5)), d.pick(None, d.data(length))]
    return Node([*inputs, np.array(length)], d.flags("onesided"))
