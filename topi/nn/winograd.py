"""Winograd's convolution: fewer multiplications, for small square filters at stride 1."""

from collections.abc import Callable
from fractions import Fraction

from tedsl import te
from tedsl.errors import ArgumentError, DTypeError, ShapeError
from tedsl.ir import dtypes
from tedsl.lang import Axis, Tensor, Value, exact_quotient, simplified
from topi.contraction import sum_of_products
from topi.nn.filtering import Operands
from topi.nn.padding import pad_axes, unsplit
from topi.nn.toom_cook import Matrix, Transforms, transforms
from topi.nn.windows import Ints, Padding, Sizes, per_axis, read, windows
from topi.shapes import accumulator, check_float, check_rank, product, ravel, unravel
from topi.signature import DType, Size, operator


def _transforms(tile_size: int, height: Size, width: Size) -> Transforms:
    if not 2 <= tile_size <= 8:
        raise ArgumentError(f"tile_size must be 2 to 8, but got {tile_size}")
    static = isinstance(height, int) and isinstance(width, int)
    if not (static and height == width and 3 <= height <= 7):
        raise ShapeError(f"the filter must be a square of 3 to 7 cells, not {(height, width)}")
    return transforms(tile_size, height)


def _times(matrix: Matrix, row: Axis, vector: Callable[[int], Value]) -> Value:
    """Entry `row` of `matrix @ vector`. Unrolling `row` leaves only the non-zero terms."""
    entries = [vector(n) for n in range(len(matrix[0]))]

    def combination(weights: list[Fraction]) -> Value:
        # A weight of 1 goes first, so that each other term is one multiply-add.
        terms = sorted(((n, w) for n, w in enumerate(weights) if w), key=lambda term: term[1] != 1)
        total = None
        for n, weight in terms:
            term = entries[n] if abs(weight) == 1 else entries[n] * float(weight)
            if weight == -1:
                total = -term if total is None else total - term
            else:
                total = term if total is None else total + term
        assert total is not None
        return total

    result = combination(matrix[-1])
    for n in reversed(range(len(matrix) - 1)):
        result = te.if_then_else(row == n, combination(matrix[n]), result)
    return result


@operator
def contrib_conv2d_winograd_weight_transform(weight: Tensor, tile_size: int) -> Tensor:
    """Prepare the weight of `contrib_conv2d_winograd_without_weight_transform`.

    Each filter `g` becomes `G @ g @ G.T`, so shape (O, C, K, K) becomes (T, T, O, C) with
    `T = tile_size + K - 1`. `tile_size` is 2 to 8, and K is 3 to 7.

    >>> import numpy as np, tedsl, topi
    >>> transform = tedsl.jit(topi.nn.contrib_conv2d_winograd_weight_transform)
    >>> transform(np.ones((1, 1, 3, 3)), tile_size=2)[0, :, 0, 0]
    array([1. , 1.5, 0.5, 1. ])
    """
    check_rank(weight, 4, "weight")
    check_float(weight, "weight")
    outputs, inputs, height, width = weight.shape
    g = _transforms(tile_size, height, width).weight
    # Weights are transformed once, so it costs nothing to round them only once.
    rows = te.compute(
        (len(g), width, outputs, inputs),
        lambda a, j, o, c: _times(g, a, lambda i: weight[o, c, i, j].astype("float64")),
        name="winograd_weight_rows",
    )
    return te.compute(
        (len(g), len(g), outputs, inputs),
        lambda a, b, o, c: _times(g, b, lambda j: rows[a, j, o, c]).astype(weight.dtype),
        name="winograd_weight",
    )


@operator
def contrib_conv2d_winograd_without_weight_transform(
    data: Tensor,
    weight: Tensor,
    tile_size: int,
    strides: Ints = (1, 1),
    padding: Padding = (0, 0),
    dilation: Ints = (1, 1),
    groups: int = 1,
    channels: Size | None = None,
    kernel_size: Sizes | None = None,
    data_layout: str = "NCHW",
    kernel_layout: str = "OIHW",
    out_layout: str = "",
    out_dtype: DType = "",
) -> Tensor:
    """`conv2d` of floats by Winograd's method, `tile_size` by `tile_size` outputs at a time.

    `weight` is from `contrib_conv2d_winograd_weight_transform` with the same `tile_size`. It has
    shape (T, T, O, C) under the default `kernel_layout`; any other one names the axes of the
    transformed weight, as "HWOI16o" does for (T, T, O/16, C, 16). `channels` and `kernel_size`
    are required, and strides, dilation and groups must be 1. Rounding errors grow quickly with
    T, and an infinity or NaN spoils every tile that reads it.

    >>> import numpy as np, tedsl, topi
    >>> def conv(x, w):
    ...     u = topi.nn.contrib_conv2d_winograd_weight_transform(w, 2)
    ...     return topi.nn.contrib_conv2d_winograd_without_weight_transform(
    ...         x, u, 2, padding=1, channels=1, kernel_size=3
    ...     )
    >>> tedsl.jit(conv)(np.ones((1, 1, 2, 3)), np.ones((1, 1, 3, 3))).tolist()
    [[[[4.0, 6.0, 4.0], [4.0, 6.0, 4.0]]]]
    """
    if channels is None or kernel_size is None:
        raise ArgumentError("channels and kernel_size must be given")
    window = windows(per_axis(kernel_size, "HW", "kernel_size"), strides, padding, dilation)
    if groups != 1 or any((w.stride, w.dilation) != (1, 1) for w in window.values()):
        raise ArgumentError(
            f"strides, dilation and groups must be 1, but got {strides}, {dilation} and {groups}"
        )
    check_float(data)
    check_float(weight, "weight")
    result_dtype = str(out_dtype or data.dtype)
    if not dtypes.is_float(result_dtype):
        raise DTypeError(f"out_dtype must be a float dtype, but got {out_dtype}")
    matrices = _transforms(tile_size, window["H"].size, window["W"].size)
    layouts = data_layout, "HWOI" if kernel_layout == "OIHW" else kernel_layout, out_layout
    of, size = Operands(2, data, weight, layouts, 1, channels), len(matrices.data)
    te.require(
        (of.kernel["H"] == size) & (of.kernel["W"] == size),
        f"weight {weight.shape} must hold transformed filters of {size} by {size} cells",
    )

    sizes = {axis: w.count(of.sizes[axis]) for axis, w in window.items()}
    tiles = {axis: simplified((n + tile_size - 1) // tile_size) for axis, n in sizes.items()}
    widths = {
        axis: (w.before, simplified(w.after + tiles[axis] * tile_size - sizes[axis]))
        for axis, w in window.items()
    }
    padded = pad_axes(data, of.data_layout, widths, 0, "winograd_pad")
    grid = of.sizes["N"], tiles["H"], tiles["W"]
    patches = _transform_data(of, padded, grid, matrices, accumulator(result_dtype))
    outputs = _transform_back(_multiply(of, patches), matrices.output)

    def element(*index: Axis) -> Value:
        at, block = of.out_layout.logical_index(index), outputs.shape[-1]
        tile = ravel([at["N"], at["H"] // tile_size, at["W"] // tile_size], grid)
        blocked = "O" in of.kernel_layout.factors or "C" in of.out_layout.factors
        outer, inner = (at["C"] // block, at["C"] % block) if blocked else (0, at["C"])
        value = outputs[outer, tile, at["H"] % tile_size, at["W"] % tile_size, inner]
        return value.astype(result_dtype)

    shape = of.out_layout.physical_shape({"N": grid[0], "C": of.outputs, **sizes}, "out_layout")
    return te.compute(shape, element, name="winograd")


def _blocks(channels: Size, factor: int | None) -> tuple[Size, Size]:
    """The number of channel blocks and their size. Channels that are not split form one block."""
    return (1, channels) if factor is None else (exact_quotient(channels, factor), factor)


def _transform_data(
    of: Operands, padded: Tensor, grid: tuple[Size, ...], matrices: Transforms, dtype: str
) -> Tensor:
    """`B.T @ d @ B` for each patch `d`, with shape (T, T, C/x, tiles, x)."""
    matrix, size, step = matrices.data, len(matrices.data), len(matrices.output)
    blocks, block = _blocks(of.group_inputs, of.data_layout.factors.get("C"))
    layout, count = unsplit(of.data_layout, "HW"), product(grid)

    def down(c: Axis, tile: Axis, a: Axis, j: Axis, ci: Axis) -> Value:
        n, y, x = unravel(tile, grid)
        at = {"N": n, "C": c * block + ci if "C" in layout.factors else ci, "W": x * step + j}
        loops = c, tile, j, ci
        return _times(
            matrix, a, lambda i: read(padded, layout, at | {"H": y * step + i}, loops).astype(dtype)
        )

    rows = te.compute((blocks, count, size, size, block), down, name="winograd_data_rows")
    return te.compute(
        (size, size, blocks, count, block),
        lambda a, b, c, tile, ci: _times(matrix, b, lambda j: rows[c, tile, a, j, ci]),
        name="winograd_data",
    )


def _multiply(of: Operands, patches: Tensor) -> Tensor:
    """A matrix product over channels at each cell of a patch: (T, T, O/y, tiles, y)."""
    size, _, in_blocks, count, in_block = patches.shape
    factor = of.kernel_layout.factors.get("O") or of.out_layout.factors.get("C")
    blocks, block = _blocks(of.outputs, factor)
    ci = te.reduce_axis((0, in_block), name="ci")
    c: Size = te.reduce_axis((0, in_blocks), name="c") if "C" in of.data_layout.factors else 0
    summed = [axis for axis in (c, ci) if isinstance(axis, Axis)]

    def element(a: Axis, b: Axis, o: Axis, tile: Axis, oi: Axis) -> Value:
        at = {"H": a, "W": b, "O": o * block + oi if factor else oi, "I": c * in_block + ci}
        u = read(of.weight, of.kernel_layout, at, (a, b, o, oi, *summed))
        return sum_of_products(patches[a, b, c, tile, ci], u, summed, patches.dtype)

    return te.compute((size, size, blocks, count, block), element, name="winograd_product")


def _transform_back(products: Tensor, matrix: Matrix) -> Tensor:
    """`A.T @ m @ A` for each tile, with shape (O/y, tiles, tile_size, tile_size, y)."""
    size, _, blocks, count, block = products.shape
    rows = te.compute(
        (blocks, count, len(matrix), size, block),
        lambda o, tile, i, b, oi: _times(matrix, i, lambda a: products[a, b, o, tile, oi]),
        name="winograd_output_rows",
    )
    return te.compute(
        (blocks, count, len(matrix), len(matrix), block),
        lambda o, tile, i, j, oi: _times(matrix, j, lambda b: rows[o, tile, i, b, oi]),
        name="winograd_output",
    )
