"""Loads and stores, each in the cheapest form that touches only what the active lanes may touch."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import reduce
from itertools import zip_longest
from typing import Any, NamedTuple, TypeVar, cast

from tedsl.arith import polynomial
from tedsl.codegen.llvm import partial, shuffles
from tedsl.codegen.llvm.lanes import Lanes, Linear, Mask, is_uniform, materialize
from tedsl.ir import Load
from tedsl.ir.stmt import CACHE_LINE
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I32, I64, VOID, Type, Value, const, const_vector
from tedsl.target import Target

T = TypeVar("T", Value, None)
_LARGEST_STRIDE, _MOST_REPEATS = 8, 8


class Memory(NamedTuple):
    """Where a buffer is. `private` counts its elements if it lies in this function's frame."""

    pointer: Value
    element: Type
    private: int = 0


def _power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()


def _clusters(offsets: Sequence[int]) -> list[list[int]]:
    """The distinct offsets in order, cut wherever they jump."""
    clusters: list[list[int]] = []
    for offset in sorted(set(offsets)):
        if not clusters or offset - clusters[-1][-1] > _LARGEST_STRIDE:
            clusters.append([])
        clusters[-1].append(offset)
    return clusters


class Records(NamedTuple):
    """A buffer is whole records of `length` elements, and each lane is at `field` of one."""

    length: int = 1
    field: int = 0


def records_of(load: Load) -> Records:
    """Of `pixels[3 * i + 1]`, in a buffer of `3 * n` elements: field 1 of records of 3."""
    index = polynomial(load.indices[0])
    size = math.prod(math.gcd(*polynomial(x).terms.values()) for x in load.buffer.shape)
    length = math.gcd(size, *(index - index.constant).terms.values()) or 1
    return Records(length, index.constant % length)


class MemoryAccess:
    """One access to `memory[index]` by the lanes of `mask`, or by all if there is none."""

    def __init__(self, b: Builder, target: Target, memory: Memory, index: Lanes, mask: Mask | None):
        self.b, self.target, self.memory, self.index, self.mask = b, target, memory, index, mask
        self.element, self.records = memory.element, Records()
        needs = "avx" if self.element.bits >= 32 else "avx512bw"
        self.has_masked_moves = needs in target.features

    def load(self) -> Value:
        b, index, mask = self.b, self.index, self.mask
        if is_uniform(index):
            address = self._address(index)
            if mask and mask.may_be_empty and not self._is_private():
                address = b.select(mask.any, address, b.module.table("nothing", I64, [0]))
            return b.load(self.element, address)
        if not isinstance(index, Linear):
            return self._gather()
        if mask is None or self._is_private():
            return self._load_all(index)
        if self._is_dense(index) and max(Counter(index.offsets).values()) <= _MOST_REPEATS:
            return self._load_masked(index, mask.lanes)
        if not self.has_masked_moves:
            return self._unless_full(lambda: self._load_all(index), self._gather)
        return self._gather()

    def store(self, value: Value) -> None:
        """Some lane must be active."""
        b, index, mask = self.b, self.index, self.mask
        if is_uniform(index) and not value.type.lanes:
            b.store(value, self._address(index))
        elif not isinstance(index, Linear):
            self._scatter(value)
        elif mask is None:
            self._store_all(index, value)
        elif self._is_private() and self._is_contiguous(index):
            # Plain loads and stores let an accumulator live in registers.
            self._store_all(index, b.select(mask.lanes, value, self._load_all(index)))
        elif self._stores_under_a_mask(index):
            self._store_masked(index, value, mask.lanes)
        elif self._is_contiguous(index):
            # Before AVX-512, a masked store may take as long as a dozen plain ones.
            self._unless_full(
                lambda: self._store_all(index, value),
                lambda: self._store_masked(index, value, mask.lanes),
            )
        elif self.has_masked_moves:
            self._scatter(value)
        else:
            self._unless_full(lambda: self._store_all(index, value), lambda: self._scatter(value))

    def prefetch(self) -> None:
        b, index = self.b, self.index
        if is_uniform(index):
            addresses = [self._address(index)]
        elif isinstance(index, Linear):
            per_line = 1 if index.scale else CACHE_LINE * 8 // self.element.bits
            lines = {offset // per_line: offset for offset in reversed(index.offsets)}
            addresses = [self._lane_address(index, offset) for offset in lines.values()]
        else:
            addresses = [self._address(b.extract(index, i)) for i in range(index.type.lanes)]
        for address in addresses:
            to_read, into_nearest_cache, as_data = (const(I32, flag) for flag in (0, 3, 1))
            b.call("llvm.prefetch.p0", VOID, address, to_read, into_nearest_cache, as_data)

    def _address(self, index: Value) -> Value:
        return self.b.offset(self.memory.pointer, self.element, index)

    def _lane_address(self, index: Linear, offset: int) -> Value:
        step = self.b.op("mul", index.scale, offset) if index.scale else offset
        return self.b.offset(self._address(index.base), self.element, step)

    def _is_private(self) -> bool:
        """Whether every lane, active or not, is known to lie in this function's frame."""
        index = self.index if isinstance(self.index, Linear) else Linear(self.index, (0,))
        first = index.base.known
        if first is None or index.scale:
            return False
        return first + min(index.offsets) >= 0 and first + max(index.offsets) < self.memory.private

    def _is_contiguous(self, index: Linear) -> bool:
        low, count = min(index.offsets), len(index.offsets)
        return not index.scale and sorted(index.offsets) == list(range(low, low + count))

    def _is_dense(self, index: Linear) -> bool:
        """Whether loading the whole span and shuffling beats loading lane by lane."""
        span, lanes = max(index.offsets) - min(index.offsets) + 1, len(index.offsets)
        registers = span * self.element.bits / (8 * self.target.vector_bytes)
        return not index.scale and span <= _LARGEST_STRIDE * lanes and 2 * registers <= lanes

    def _stores_under_a_mask(self, index: Linear) -> bool:
        """Whether a shuffle and a masked store is cheap, even where the lanes leave gaps."""
        distinct = len(set(index.offsets)) == len(index.offsets)
        cheap = self.has_masked_moves and "avx512f" in self.target.features
        return cheap and (self._is_contiguous(index) or (distinct and self._is_dense(index)))

    def _needs_padding(self, index: Linear) -> bool:
        """Whether there is an odd number of lanes, which one masked instruction can move."""
        lanes = len(index.offsets)
        odd = lanes.bit_count() > 1 and lanes * self.element.bits < 8 * self.target.vector_bytes
        return odd and self.has_masked_moves and not self.memory.private

    def _load_all(self, index: Linear) -> Value:
        b, lanes, low = self.b, len(index.offsets), min(index.offsets)
        picks = [offset - low for offset in index.offsets]
        if self._is_contiguous(index):
            if self._needs_padding(index):
                return self._load_masked(index, const(I1.vector(lanes), True))
            whole = b.load(self.element.vector(lanes), self._lane_address(index, low))
            return self._pick(whole, picks)
        if not index.scale and (few := max(picks) + 1) * self.element.bits in (16, 32, 64):
            if picks == [*range(few)] * (lanes // few):
                return self._broadcast(self._lane_address(index, low), few, lanes)
        if self._is_column_of_tile(index):
            type = self.element.vector(lanes)
            rows = [b.load(type, self.memory.pointer, offset) for offset in index.offsets]
            return shuffles.column_of(b, rows, int(index.base.known or 0))
        if not self._is_dense(index):
            clusters = [] if index.scale else _clusters(index.offsets)
            if 1 < len(clusters) <= lanes // 4:
                return self._load_in_clusters(index, clusters)
            return self._load_lane_by_lane(index)
        stride = math.gcd(*picks)
        if stride > 1 and self.records.length % stride == 0 and lanes.bit_count() == 1:
            # The fields of interleaved records are shuffles of one load, which they share.
            field, type = self.records.field % stride, self.element.vector(max(picks) + stride)
            whole = b.load(type, self._lane_address(index, low - field))
            return b.shuffle(whole, [pick + field for pick in picks])
        # Two loads, which overlap rather than pass the last element that is needed.
        span = max(picks) + 1
        width = 1 << (span.bit_length() - 1)
        start, type = self._lane_address(index, low), self.element.vector(width)
        picks = [pick if pick < width else pick + 2 * width - span for pick in picks]
        return b.shuffle(b.load(type, start), picks, b.load(type, start, span - width))

    def _broadcast(self, address: Value, few: int, lanes: int) -> Value:
        """A few elements again and again are one wider number, which a load can broadcast."""
        b, word, type = self.b, Type(f"i{few * self.element.bits}"), self.element.vector(lanes)
        words = b.splat(b.emit(word, f"load {word}, {address}, align 1"), lanes // few)
        return b.emit(type, f"bitcast {words} to {type}")

    def _is_column_of_tile(self, index: Linear) -> bool:
        """Whether the lanes go down a square tile in this frame, whose rows are whole vectors."""
        lanes = len(index.offsets)
        fills_registers = 128 <= lanes * self.element.bits <= 8 * self.target.vector_bytes
        square = list(index.offsets) == list(range(0, lanes * lanes, lanes))
        whole = self.memory.private == lanes * lanes and lanes.bit_count() == 1
        return square and whole and fills_registers and self._is_private()

    def _load_in_clusters(self, index: Linear, clusters: list[list[int]]) -> Value:
        parts = [self._load_all(Linear(index.base, tuple(cluster))) for cluster in clusters]
        loaded = [offset for cluster in clusters for offset in cluster]
        return shuffles.from_several(self.b, parts, [loaded.index(x) for x in index.offsets])

    def _load_lane_by_lane(self, index: Linear) -> Value:
        result = const(self.element.vector(len(index.offsets)), 0)
        for lane, offset in enumerate(index.offsets):
            element = self.b.load(self.element, self._lane_address(index, offset))
            result = self.b.insert(result, element, lane)
        return result

    def _store_all(self, index: Linear, value: Value) -> None:
        b, lanes = self.b, len(index.offsets)
        value = b.splat(value, lanes)
        contiguous = self._is_contiguous(index)
        if not contiguous and self._stores_under_a_mask(index) and not self.memory.private:
            self._store_masked(index, value, const(I1.vector(lanes), True))
        elif not contiguous:
            for lane, offset in enumerate(index.offsets):
                b.store(b.extract(value, lane), self._lane_address(index, offset))
        elif self._needs_padding(index) and "avx512f" in self.target.features:
            self._store_masked(index, value, const(I1.vector(lanes), True))
        else:
            b.store(
                self._spread(index, value, lanes), self._lane_address(index, min(index.offsets))
            )

    def _load_masked(self, index: Linear, mask: Value) -> Value:
        b, low = self.b, min(index.offsets)
        type = self.element.vector(_power_of_two_above(max(index.offsets) - low + 1))
        address, mask = self._lane_address(index, low), self._spread(index, mask, type.lanes)
        if self.has_masked_moves:
            whole = b.call(
                f"llvm.masked.load.{type.suffix}.p0", type, address, mask, const(type, 0)
            )
        else:
            whole = partial.load(b, type, address, mask)
        return self._pick(whole, [offset - low for offset in index.offsets])

    def _store_masked(self, index: Linear, value: Value, mask: Value) -> None:
        width = _power_of_two_above(max(index.offsets) - min(index.offsets) + 1)
        value = self._spread(index, self.b.splat(value, len(index.offsets)), width)
        address, mask = (
            self._lane_address(index, min(index.offsets)),
            self._spread(index, mask, width),
        )
        if self.has_masked_moves:
            self.b.call(f"llvm.masked.store.{value.type.suffix}.p0", VOID, value, address, mask)
        else:
            partial.store(self.b, value, address, mask)

    def _pick(self, value: Value, picks: Sequence[int]) -> Value:
        if picks == list(range(value.type.lanes)):
            return value
        if value.type.scalar == I1 and (zero := value.type.lanes) in picks:
            # LLVM for x86 aborts on some shuffles that put zeros between the bits of a mask.
            spread = self.b.shuffle(value, [min(pick, zero - 1) for pick in picks])
            return self.b.op("and", spread, const_vector(I1, [pick != zero for pick in picks]))
        return self.b.shuffle(value, picks, const(value.type, 0))

    def _spread(self, index: Linear, value: Value, width: int) -> Value:
        """The lanes of `value` where they lie in memory, with zeros between and after them.

        Only lanes of a mask may share a place, which is then active if any of them is.
        """
        low, zero = min(index.offsets), len(index.offsets)
        lanes_at: list[list[int]] = [[] for _ in range(width)]
        for lane, offset in enumerate(index.offsets):
            lanes_at[offset - low].append(lane)
        layers = (self._pick(value, list(x)) for x in zip_longest(*lanes_at, fillvalue=zero))
        return reduce(lambda x, y: self.b.op("or", x, y), layers)

    def _scattered(self, lanes: int = 0) -> tuple[Value, Value]:
        """An address and a mask bit for each lane."""
        addresses = self._address(materialize(self.b, self.index, lanes))
        return addresses, self.mask.lanes if self.mask else const(addresses.type.of(I1), True)

    def _gather(self) -> Value:
        if self.element.bits < 32 or not self.target.has_gathers:
            indices, pointer = materialize(self.b, self.index), self.memory.pointer
            return partial.gather(self.b, self.element, pointer, indices, self.mask)
        addresses, mask = self._scattered()
        type = addresses.type.of(self.element)
        name = f"llvm.masked.gather.{type.suffix}.{addresses.type.suffix}"
        return self.b.call(name, type, addresses, mask, const(type, 0))

    def _scatter(self, value: Value) -> None:
        if self.mask and not (self.element.bits >= 32 and "avx512f" in self.target.features):
            lanes = self.mask.lanes
            indices, value = (materialize(self.b, x, lanes.type.lanes) for x in (self.index, value))
            partial.scatter(self.b, value, self.memory.pointer, indices, lanes)
            return
        addresses, mask = self._scattered(value.type.lanes)
        value = self.b.splat(value, addresses.type.lanes)
        name = f"llvm.masked.scatter.{value.type.suffix}.{addresses.type.suffix}"
        self.b.call(name, VOID, value, addresses, mask)

    def _unless_full(self, full: Callable[[], T], some: Callable[[], T]) -> T:
        """Where a mask is costly, first see whether all lanes are active."""
        assert self.mask
        b = self.b
        labels, after, results = (b.label("partial"), b.label("full")), b.label("after"), []
        b.branch(b.any(b.op("xor", self.mask.lanes, True)), *labels)
        for label, emit in zip(labels, (some, full), strict=True):
            b.start(label)
            results.append((emit(), b.block))
            b.jump(after)
        b.start(after)
        return cast(T, results[0][0] and b.phi(*cast(Any, results)).value)
