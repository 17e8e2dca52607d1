"""Models whose modules, as the first release printed them, name each `onnx.*` operator."""

import numpy as np

F = np.float32
_rng = np.random.default_rng(0)


def _normal(*shape):
    return _rng.standard_normal(shape).astype(F)


_TRIGONOMETRY = ["Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Atanh"]

# For each: the text, the weights and the inputs.
MODELS = {
    "maths": (
        f"""(float[3] x, int32[3] a, int32[3] b) => (y, q, r) {{
            {" ".join(f"t{name} = {name}(x)" for name in _TRIGONOMETRY)} h = Acosh(tCosh)
            y = Concat<axis = 0>({", ".join(f"t{name}" for name in _TRIGONOMETRY)}, h)
            q = Div(a, b) r = Mod<fmod = 1>(a, b)
        }}""",
        {},
        {"x": F([-0.7, 0.4, 0.9]), "a": np.int32([-7, 7, 9]), "b": np.int32([2, -2, 4])},
    ),
    "indexing": (
        """(float[2, 3, 2] x, int64[2, 1, 2] i, float[2, 1, 2] u, int64[2] n, float[2] v)
                => (a, b, c, d, e, f, g) {
            a = GatherElements<axis = 1>(x, i)
            b = GatherND<batch_dims = 1>(x, i)
            c = ScatterElements<axis = 1, reduction = "mul">(x, i, u)
            d = ScatterND(x, i, u)
            e = OneHot<axis = 1>(i, depth, v)
            f = ReverseSequence<batch_axis = 0, time_axis = 1>(x, n)
            g = TensorScatter<mode = "circular">(x, u, n)
        }""",
        {"depth": [3]},
        {
            "x": _normal(2, 3, 2),
            "i": np.array([[[0, -1]], [[-1, 1]]]),
            "u": _normal(2, 1, 2),
            "n": np.array([2, 3]),
            "v": F([-1, 5]),
        },
    ),
    "shapes": (
        """(float[n, 4] x) => (a, b, c, d, e, f, g, h) {
            a = Shape(x)
            b = Slice(x, start, end, one, back)
            c, d = Split<axis = 1>(x, parts)
            e = Pad<mode = "reflect">(x, pads, , one)
            f = ReduceMax<keepdims = 0>(x, zero)
            g = Expand(x, wide)
            h = Pad(x, pads, fill, one)
        }""",
        {"start": [-9], "end": [-99], "one": [1], "back": [-1], "parts": [1, 3], "pads": [-1, 2]}
        | {"zero": [0], "wide": [2, 3, 1], "fill": F(2.5)},
        {"x": _normal(3, 4)},
    ),
    "axes from data": (
        """(float[2, 1, 3] x, int64[1] one, int64[1] last, int64 axis, int64[2] pads)
                => (a, b, c, d, e, f) {
            a = Squeeze(x, one)
            b = Unsqueeze(x, last)
            c = ReduceSum(x, last)
            d = CumSum(x, axis)
            e = Slice(x, one, last, last)
            f = Pad(x, pads, , last)
        }""",
        {},
        {"x": _normal(2, 1, 3), "axis": np.array(2)}
        | {"one": np.array([1]), "last": np.array([-1]), "pads": np.array([2, -1])},
    ),
    "images": (
        """(float[1, 2, 4, 4] x, float[1, 2, 2, 2] grid, float[1, 4] box, int64[1] image)
                => (a, b, c, d, e, f) {
            a = Resize<mode = "cubic", exclude_outside = 1>(x, , scales)
            b = Resize<axes = [3]>(x, , , size)
            c = GridSample<padding_mode = "border">(x, grid)
            d = RoiAlign<output_height = 2, output_width = 2>(x, box, image)
            top, e = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
            f = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(top, e)
        }""",
        {"scales": F([1, 1, 1, 1.5]), "size": [7]},
        {"x": _normal(1, 2, 4, 4), "grid": _normal(1, 2, 2, 2)}
        | {"box": F([[0.5, 1, 3, 3.5]]), "image": np.array([0])},
    ),
    "suppression": (
        """(float[1, 9, 4] boxes, float[1, 2, 9] scores) => (y) {
            y = NonMaxSuppression<center_point_box = 1>(boxes, scores, most, iou, least)
        }""",
        {"most": [3], "iou": F([0.1]), "least": F([-0.5])},
        {"boxes": abs(_normal(1, 9, 4)), "scores": _normal(1, 2, 9)},
    ),
    "recurrent": (
        """(float[3, 2, 2] x, int32[2] lengths) => (y, h, c) {
            y, h, c = LSTM<hidden_size = 2, clip = 0.9>(x, w, r, , lengths, , , p)
        }""",
        {"w": _normal(1, 8, 2), "r": _normal(1, 8, 2), "p": _normal(1, 6)},
        {"x": _normal(3, 2, 2), "lengths": np.int32([3, 2])},
    ),
}
