"""Strided stores that fill each other's gaps, such as those of red, green and blue, made one."""

from collections.abc import Collection, Hashable
from typing import NamedTuple

from tedsl.codegen.llvm.lanes import Linear, Mask
from tedsl.codegen.llvm.memory import MemoryAccess
from tedsl.codegen.llvm.shuffles import from_several
from tedsl.ir import Buffer
from tedsl.llvm.values import Value

_LARGEST_STRIDE = 8


class _Store(NamedTuple):
    access: MemoryAccess
    lanes: Linear
    constant: int
    value: Value


class HeldStores:
    """The stores of one stretch of straight code that wait for the rest of their group."""

    def __init__(self) -> None:
        self._groups: dict[Buffer, tuple[Hashable, list[_Store]]] = {}

    def __bool__(self) -> bool:
        return bool(self._groups)

    @staticmethod
    def has_gaps(access: MemoryAccess) -> bool:
        """Whether other stores like it could make it dense."""
        index = access.index
        if not isinstance(index, Linear) or index.scale:
            return False
        lanes, span = len(index.offsets), max(index.offsets) - min(index.offsets) + 1
        return len(set(index.offsets)) == lanes < span <= _LARGEST_STRIDE * lanes

    def hold(
        self, buffer: Buffer, access: MemoryAccess, value: Value, key: Hashable, constant: int
    ) -> None:
        """Indices with one `key` differ only by their `constant`."""
        assert isinstance(access.index, Linear)
        store = _Store(access, access.index, constant, value)
        key = key, access.index.offsets, access.mask
        known, group = self._groups.get(buffer, (key, []))
        if known != key or not set(_places(group)).isdisjoint(_places([store])):
            self.release([buffer])
        group = self._groups.setdefault(buffer, (key, []))[1]
        group.append(store)
        places = _places(group)
        if max(places) - min(places) + 1 == len(places):
            _store_together(group)
            del self._groups[buffer]

    def release(self, buffers: Collection[Buffer] | None = None) -> None:
        """Do the stores to these buffers, or to all, as they are."""
        for buffer in [x for x in self._groups if buffers is None or x in buffers]:
            for store in self._groups.pop(buffer)[1]:
                store.access.store(store.value)


def _places(group: list[_Store]) -> list[int]:
    return [store.constant + offset for store in group for offset in store.lanes.offsets]


def _store_together(group: list[_Store]) -> None:
    first, places = group[0], _places(group)
    b, mask, lanes = first.access.b, first.access.mask, len(first.lanes.offsets)
    order = sorted(range(len(places)), key=places.__getitem__)
    value = from_several(b, [b.splat(store.value, lanes) for store in group], order)
    if mask:
        mask = Mask(b.shuffle(mask.lanes, [n % lanes for n in order]), mask.any)
    index = Linear(first.lanes.base, tuple(places[n] - first.constant for n in order))
    MemoryAccess(b, first.access.target, first.access.memory, index, mask).store(value)
