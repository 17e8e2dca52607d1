"""Memory that knows which bytes exist, which are written, and who touched them since a barrier."""

from collections import Counter

import numpy as np

from tests.gpu.rig.parsing import Fault

ABSENT, UNWRITTEN, WRITTEN = 0, 1, 2
RUBBISH = 0x5B
# A stamp is a block, the number of barriers that it has passed, and a thread, in one int64.
THREAD_BITS, EPOCH_BITS = 10, 24
_EPOCH = (2**EPOCH_BITS - 1) << THREAD_BITS
_BLOCK_SHIFT = THREAD_BITS + EPOCH_BITS
_CONFLICTS = {
    "reads": ("writes", "updates"),
    "writes": ("reads", "writes", "updates"),
    "updates": ("reads", "writes"),
}


def stamps(blocks, epochs, threads):
    return (blocks + 1) << _BLOCK_SHIFT | epochs << THREAD_BITS | threads


def _who(stamp):
    return f"thread {stamp % 2**THREAD_BITS} of block {(stamp >> _BLOCK_SHIFT) - 1}"


class Memory:
    """One address space. Addresses count from its start."""

    def __init__(self, name, size, readable=WRITTEN):
        self.name, self._readable = name, readable
        self.bytes = np.zeros(-(-size // 16) * 16, np.uint8)
        self.state = np.zeros(len(self.bytes), np.uint8)
        self.forget(len(self.bytes))

    def forget(self, used):
        """Start a launch, which comes after all earlier accesses. It stays below `used`."""
        self._used, self._grain, self._history = used, 4, {}
        self._read_only = None

    def load(self, at, dtype, who, read_only=False, atomic=False, leads=True):
        """Only the byte that `leads` an access must be there, and the others may give rubbish.

        LLVM loads three aligned elements as four, and an atomic byte as its word.
        """
        self._check(at, dtype, "reads", self.state, self._readable * leads)
        self._note(at, dtype, who, "updates" if atomic else "reads")
        if read_only:
            if self._read_only is None:
                self._read_only = np.zeros(self._used, bool)
            self._read_only[at] = True
            if "writes" in self._history and self._history["writes"][0][at // self._grain].any():
                raise Fault("a load through the read-only cache reads what this kernel wrote")
        return self.bytes.view(dtype)[at // dtype.itemsize]

    def store(self, at, values, who):
        size = values.dtype.itemsize
        self._check(at, values.dtype, "writes", self.state.reshape(-1, size), UNWRITTEN)
        self._note(at, values.dtype, who, "writes")
        if self._read_only is not None and self._read_only[at].any():
            raise Fault("a store changes what was loaded through the read-only cache")
        self.bytes.view(values.dtype)[at // size] = values
        self.state.view(f"u{size}")[at // size] = _repeated(WRITTEN, size)

    def update(self, at, dtype, who, change):
        """Atomically, one thread after another. `change` takes old values and their positions."""
        old, cells = self.load(at, dtype, who, atomic=True), self.bytes.view(dtype)
        pending, places = np.arange(len(at))[::-1], at // dtype.itemsize
        while len(pending):
            _, first = np.unique(places[pending], return_index=True)
            turn, pending = pending[first], np.delete(pending, first)
            old[turn] = cells[places[turn]]
            cells[places[turn]] = change(old[turn], turn)
        return old

    def _check(self, at, dtype, verb, states, least):
        size = dtype.itemsize
        if at.min() < 0 or at.max() + size > self._used:
            raise Fault(f"a thread {verb} {self.name} memory out of range")
        if (at % size).any():
            raise Fault(f"a thread {verb} {size} bytes of {self.name} memory that are misaligned")
        lowest = (states[at] if states.ndim == 1 else states[at // size]).min()
        if lowest < least:
            what = "out of range" if lowest == ABSENT else "that is uninitialised"
            raise Fault(f"a thread {verb} {self.name} memory {what}")

    def _note(self, at, dtype, who, verb):
        """Record an access, and look for another thread's with no barrier in between.

        Of all who did one thing to a cell, two stamps are enough: the highest, and the lowest
        block's latest and lowest thread.
        """
        if who is None:
            return
        if dtype.itemsize < self._grain:
            self._history = {k: np.repeat(v, self._grain, axis=1) for k, v in self._history.items()}
            self._grain = 1
        if verb not in self._history:
            self._history[verb] = np.zeros((2, self._used // self._grain + 1), np.int64)
        for part in range(dtype.itemsize // self._grain):
            cells = at // self._grain + part
            np.maximum.at(self._history[verb][0], cells, who)
            np.minimum.at(self._history[verb][1], cells, (who ^ _EPOCH) - 2**62)
            for other in self._history.keys() & _CONFLICTS[verb]:
                highest = self._history[other][0][cells]
                if highest.any():
                    lowest = (self._history[other][1][cells] + 2**62) ^ _EPOCH
                    for earlier in (highest, lowest):
                        self._refuse_races(who, verb, earlier, other, highest != 0)

    def _refuse_races(self, who, verb, earlier, other, touched):
        difference = who ^ earlier
        unordered = (difference >> _BLOCK_SHIFT != 0) | (difference & _EPOCH == 0)
        if (races := touched & unordered & (difference != 0)).any():
            n = races.argmax()
            raise Fault(
                f"a race in {self.name} memory: {_who(who[n])} {verb} what {_who(earlier[n])} "
                f"{other}, with no barrier between"
            )


def _repeated(byte, size):
    return int.from_bytes(bytes([byte] * size), "little")


class Traffic(Counter):
    """What warps ask of memory, and the least that would serve the same bytes."""

    def count_global(self, warps, at, size):
        """Global memory moves in sectors of 32 bytes."""
        self["sectors"] += len(np.unique(warps << 32 | at // 32))
        _, distinct = np.unique(np.unique(warps << 32 | at // size) >> 32, return_counts=True)
        self["ideal sectors"] += int((-(-distinct * size // 32)).sum())

    def count_shared(self, warps, lanes, at, size):
        """Each of 32 banks gives one word a turn, to as many lanes as ask for 128 bytes."""
        words = max(size // 4, 1)
        groups = warps * words + lanes // (32 // words)
        asked = np.unique((groups << 32 | at // 4)[:, None] + np.arange(words))
        banks, turns = np.unique(asked >> 32 << 5 | asked % 32, return_counts=True)
        starts = np.flatnonzero(np.diff(banks >> 5, prepend=-1))
        self["bank conflicts"] += int((np.maximum.reduceat(turns, starts) - 1).sum())
        self["shared requests"] += len(starts)
