"""Which layouts and algorithms suit a CPU. A size that is not known until run time is None."""

import math
from dataclasses import dataclass

from tedsl.analysis import TYPICAL_SIZE
from tedsl.target import Target
from tedsl.target.instructions import DotProduct, Factor

# Winograd's transforms cost the same for each channel, so only many channels pay for them. Its
# weights are larger, so each must be used by enough tiles to be worth fetching.
_WINOGRAD_CHANNELS = 32
_WINOGRAD_TILES = {2: 32, 4: 16}
_WINOGRAD_GAIN = 1.5
_FEWEST_CHANNELS = 8
SEVEN_BITS = -64, 64
"""Some CPUs multiply bytes faster if one factor stays within these."""


@dataclass(frozen=True)
class Convolution:
    """The logical sizes and the attributes of a 2-D convolution."""

    dtype: str
    batch: int | None
    channels: int
    outputs: int
    out_size: tuple[int | None, ...]
    kernel_size: tuple[int, ...]
    strides: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    constant_weight: bool
    from_caller: bool = False
    """Whether its data is an argument, with each row of each channel contiguous."""
    depth: int = 1
    """How many neighbouring channels one instruction can multiply and add."""


@dataclass(frozen=True)
class Blocking:
    """How to run a convolution. Without `data_block`, its input keeps its layout."""

    data_block: int | None
    out_block: int
    depthwise: bool = False
    winograd_tile: int | None = None
    depth: int = 1
    """How many channels stay together in the weight. Zeros fill the last of these runs."""


def channel_block(channels: int, dtype: str, cpu: Target) -> int | None:
    """The innermost block of a channel axis: two vectors or one if that divides it, or else all.

    It depends on the channel count alone, so that each convolution reads what the last one wrote.
    """
    lanes = cpu.lanes(dtype)
    for block in (2 * lanes, lanes):
        if channels and channels % block == 0:
            return block
    return channels if channels >= max(lanes // 2, _FEWEST_CHANNELS) else None


def _filled(size: int, lanes: int) -> float:
    """The share of the lanes that work, in vectors along this size."""
    return size / (-(-size // lanes) * lanes or 1)


def block_convolution(conv: Convolution, cpu: Target) -> Blocking | None:
    """The blocked form of a convolution, or None if it is better left as it is."""
    depthwise = conv.groups > 1 and conv.groups == conv.channels == conv.outputs
    each = conv.channels if depthwise else conv.outputs // conv.groups
    if (out_block := channel_block(each, conv.dtype, cpu)) is None:
        return None
    data_block = channel_block(conv.channels // (1 if depthwise else conv.groups), conv.dtype, cpu)
    if conv.depth > 1 and not depthwise:
        filled = -(-conv.channels // (conv.groups * conv.depth)) * conv.depth
        if conv.groups == 1 or filled * conv.groups == conv.channels:
            block = channel_block(filled, conv.dtype, cpu) or filled
            return Blocking(block, out_block, depth=conv.depth)
    tile = winograd_tile(conv) if data_block else None
    if conv.from_caller and not tile and set(conv.strides) == {1}:
        # A change of layout must pay for itself, against vectors along the rows as they are.
        row, lanes = conv.out_size[-1] or 0, cpu.lanes(conv.dtype)
        light = depthwise or set(conv.kernel_size) == {1}
        if _filled(row, lanes) > _filled(each, lanes) or (
            light and (row >= 3 * lanes or each % lanes)
        ):
            return None
    return Blocking(data_block, out_block, depthwise, tile)


def winograd_tile(conv: Convolution) -> int | None:
    """The output tile that saves the most multiplications, if Winograd's method is worthwhile."""
    plain = conv.strides == conv.dilation == (1, 1) and conv.groups == 1
    if not (plain and conv.kernel_size == (3, 3) and conv.constant_weight):
        return None
    # Integers would not stay exact, and float16 has too few digits to lose any.
    if conv.dtype not in ("float32", "float64"):
        return None
    if min(conv.channels, conv.outputs) < _WINOGRAD_CHANNELS:
        return None
    sides = [TYPICAL_SIZE if side is None else side for side in conv.out_size]
    best, fewest = None, 9 * math.prod(sides) / _WINOGRAD_GAIN
    for tile in _WINOGRAD_TILES:
        tiles = math.prod(-(-side // tile) for side in sides)
        products = tiles * (tile + 2) ** 2
        if tiles * (conv.batch or 1) >= _WINOGRAD_TILES[tile] and products < fewest:
            best, fewest = tile, products
    return best


def panel_width(columns: int, dtype: str, cpu: Target) -> int | None:
    """How many columns of a constant matrix to keep together: the width of a register tile.

    A matrix narrower than a vector would be mostly padding, and is not packed.
    """
    lanes = cpu.lanes(dtype)
    if columns < lanes:
        return None
    return min(cpu.register_tile(dtype)[1], -(-columns // lanes) * lanes)


def dot_product(data: str, weight: Factor, result: str, cpu: Target) -> DotProduct | None:
    """The instruction for sums in the dtype `result` of narrow data times narrow weights."""
    found = cpu.dot_product(data, weight)
    sums = ("float32", data) if data == weight == "bfloat16" else ("int32",)
    return found if result in sums else None


def best_bytes(usual: str, weight: Factor, cpu: Target) -> str:
    """Whether data times such weights is quicker as uint8 or as int8; if neither, `usual`."""

    def cost(data: str) -> float:
        found = cpu.dot_product(data, weight)
        return found.instructions / found.depth if found else math.inf

    return min((usual, "uint8", "int8"), key=cost)
