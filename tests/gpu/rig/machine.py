"""A strict interpreter of PTX. Each register is an array with an element for each thread.

The threads that are at the earliest basic block run it together. Only barriers order them: a warp
is never assumed to run in step.
"""

import math
import re

import numpy as np

from tests.gpu.rig.arithmetic import BOOL, TYPES, U32, meaning
from tests.gpu.rig.memory import RUBBISH, UNWRITTEN, WRITTEN, Memory, stamps
from tests.gpu.rig.parsing import ENDS_BLOCK, Fault, literal

WINDOWS = {"shared": 1 << 44, "local": 2 << 44, "global": 3 << 44}
"""Where each space starts among generic addresses. A global address is generic as it is."""
_THREADS_AT_ONCE, _MOST_STEPS, _GAP = 1 << 15, 3_000_000, 128
_GONE, _WAITING = 2**31 - 1, 2**30
_ALL = slice(None)
_ORDERINGS = {"relaxed", "volatile", "acquire", "release", "acq_rel"}
_HINTS = {"nc", "gpu", "sys", "cta", "v2", "v4", "const", "param", *_ORDERINGS, *WINDOWS, *TYPES}
_UPDATES = {"add": np.add, "min": np.minimum, "max": np.maximum, "or": np.bitwise_or}


def launch(
    entry, symbols, memory, grid, block, shared_bytes, arguments, traffic=None, speculates=False
):
    """Run a kernel. `symbols` has the module's variables: addresses, or `Variable`s if shared.

    If it `speculates`, it may read shared and local memory before it is written, and gets rubbish.
    """
    blocks, at_once = math.prod(grid), max(_THREADS_AT_ONCE // math.prod(block), 1)
    with np.errstate(all="ignore"):
        for first in reversed(range(0, blocks, at_once)):
            numbers = np.arange(first, min(first + at_once, blocks))
            threads = _Threads(entry, grid, block, numbers, arguments, traffic)
            threads.lay_out(symbols | entry.variables, memory, shared_bytes, speculates)
            threads.run()


class _Threads:
    def __init__(self, entry, grid, block, numbers, arguments, traffic):
        self.entry, self.traffic, self.size = entry, traffic, math.prod(block)
        self.arguments = dict(zip(entry.parameters, arguments, strict=True))
        self.everyone = np.arange(len(numbers) * self.size)
        self.block, self.thread = np.divmod(self.everyone, self.size)
        self.warp = self.block * 32 + self.thread // 32
        self.numbers, self.epochs = numbers, np.zeros(len(numbers), np.int64)
        self.stamps = stamps(numbers[self.block], 0, self.thread)
        self.registers, self.addresses, self.compiled = {}, {}, {}
        for names, extents, flat in (
            ("tid", block, self.thread),
            ("ctaid", grid, numbers[self.block]),
        ):
            for axis, extent in zip("xyz", extents, strict=True):
                flat, index = np.divmod(flat, extent)
                self.registers[f"%{names}.{axis}"] = index.astype(U32)
                self.registers[f"%n{names}.{axis}"] = np.full(len(index), extent, U32)
        self.registers["%laneid"] = (self.thread % 32).astype(U32)

    def lay_out(self, symbols, memory, shared_bytes, speculates):
        """Give each block its shared memory, and each thread its own, with gaps between arrays."""
        self.memories, self.pitches = {"global": memory}, {}
        self.addresses = {name: at for name, at in symbols.items() if isinstance(at, int)}
        for space, copies in ("shared", len(self.numbers)), ("local", len(self.everyone)):
            layout = np.zeros(_GAP, np.uint8)
            for name, variable in symbols.items():
                if name not in self.addresses and variable.space == space:
                    size = shared_bytes if variable.size is None else variable.size
                    self.addresses[name] = len(layout)
                    padding = np.zeros(_GAP + -size % _GAP, np.uint8)
                    layout = np.concatenate([layout, np.full(size, UNWRITTEN, np.uint8), padding])
            self.pitches[space] = len(layout)
            self.memories[space] = Memory(
                space, len(layout) * copies, UNWRITTEN if speculates else WRITTEN
            )
            self.memories[space].state.reshape(copies, -1)[:] = layout
            self.memories[space].bytes[:] = RUBBISH

    def run(self):
        entry, places = self.entry, np.zeros(len(self.everyone), np.int64)
        for _ in range(_MOST_STEPS):
            if (place := int(places.min())) == _GONE:
                return
            if place >= _WAITING:
                self._meet(places)
                continue
            here = places == place
            active = _ALL if here.all() else np.flatnonzero(here)
            code = entry.blocks[place]
            last = code[-1] if code and code[-1].opcode in ENDS_BLOCK else None
            for instruction in code[: -1 if last else None]:
                self._execute(instruction, active)
            if (following := entry.following[place]) is not None:
                places[active] = following
            if last:
                if last.opcode == "trap":
                    raise Fault("a thread traps")
                target = _GONE if last.opcode in ("ret", "exit") else _WAITING + place
                if last.opcode == "bra":
                    target = entry.labels[last.operands[0]]
                places[self._guarded(last, active)] = target
        raise Fault("the kernel does not end")

    def _meet(self, places):
        """Nobody can run. Let on the warps that are whole at a shuffle, or else the blocks."""
        waits = [(p, self.entry.blocks[p - _WAITING][-1]) for p in np.unique(places) if p != _GONE]
        shuffles = [wait for wait in waits if wait[1].opcode == "shfl"]
        for place, instruction in shuffles or waits:
            here = places == place
            if shuffles:
                self._shuffle(instruction, here)
            else:
                arrived = np.bincount(self.block[here], minlength=len(self.numbers))
                if (arrived % self.size).any() or instruction.operands != ["0"]:
                    raise Fault("a barrier is divergent: only some threads of a block reach it")
                self.epochs += arrived > 0
            places[here] = self.entry.following[place - _WAITING]
        self.stamps = stamps(self.numbers[self.block], self.epochs[self.block], self.thread)

    def _shuffle(self, instruction, here):
        (_, mode, _), (results, *operands) = instruction.modifiers, instruction.operands
        active = np.flatnonzero(here)
        lane = self.thread[active] % 32
        by, limits, members = (self._source(x, U32)(active).astype(np.int64) for x in operands[1:])
        present = np.bincount(self.warp[active], 2.0**lane).astype(np.int64)[self.warp[active]]
        if (members & ~present).any() or not (members >> lane & 1).all():
            raise Fault("a shuffle is divergent: not all of the lanes that it names reach it")
        segment, by = limits >> 8 & 31, by & 31
        end = lane & segment | limits & 31 & ~segment
        sources = {"up": lane - by, "down": lane + by, "bfly": lane ^ by}
        source = sources.get(mode, lane & segment | by & ~segment)
        valid = source >= end if mode == "up" else source <= end
        source = np.where(valid, source, lane)
        if not (members >> source & 1).all():
            raise Fault("a shuffle reads a lane that takes no part in it")
        values = self._source(operands[0], U32)(active - lane + source)
        for name, type, value in zip(
            results.split("|"), (U32, BOOL), (values, valid), strict=False
        ):
            self._target(name, type)(active, value)

    def _guarded(self, instruction, active):
        if not (guard := instruction.guard):
            return active
        holds = self._register(guard.lstrip("!"))[active]
        return self.everyone[active][holds != guard.startswith("!")]

    def _execute(self, instruction, active):
        active = self._guarded(instruction, active)
        try:
            if instruction.text not in self.compiled:
                self.compiled[instruction.text] = self._compile(*instruction[2:])
            if active is _ALL or len(active):
                self.compiled[instruction.text](active)
        except Fault as fault:
            raise Fault(f"{fault}, at `{instruction.text}` in {self.entry.name}") from None

    def _register(self, name):
        """One that was never written holds rubbish."""
        if name not in self.registers:
            bits = self.entry.bits_of(name)
            rubbish = self.everyone % 3 == 0 if bits == 1 else ~self.everyone * 0x0DEADBEEF1234567
            self.registers[name] = rubbish.astype(bool if bits == 1 else f"u{bits // 8}")
        return self.registers[name]

    def _source(self, text, type):
        """A function from the active threads to an operand's values."""
        if text in self.registers or self.entry.bits_of(text):
            register = self._register(text)
            if register.itemsize == type.itemsize:
                return register.view(type).__getitem__
            return lambda active: register[active].astype(f"u{type.itemsize}").view(type)
        bits = self.addresses[text] if text in self.addresses else literal(text)
        value = np.array(bits % 256**type.itemsize, f"u{type.itemsize}")
        value = value != 0 if type == BOOL else value.view(type)
        return np.broadcast_to(value, self.everyone.shape).__getitem__

    def _target(self, name, type):
        if name == "_":
            return lambda active, values: None
        register = self._register(name)
        return register.view(f"{type.kind}{register.itemsize}").__setitem__

    def _compile(self, opcode, modifiers, operands):
        if opcode in ("ld", "st", "atom", "red"):
            return self._access(opcode, modifiers, operands)
        if opcode in ("membar", "fence"):
            return lambda active: None
        if opcode == "mov":
            return self._move(TYPES[modifiers[0]], *map(_items, operands))
        if opcode == "cvta":
            start = 0 if "global" in modifiers else WINDOWS[modifiers[-2]]
            operands = [*operands, str(start)]
            opcode, modifiers = "sub" if "to" in modifiers else "add", modifiers[-1:]
        result, types, function = meaning(opcode, modifiers)
        write = self._target(operands[0], result)
        reads = [self._source(*pair) for pair in zip(operands[1:], types, strict=True)]
        return lambda active: write(active, function(*[read(active) for read in reads]))

    def _move(self, type, targets, sources):
        """Also packs several registers into one, or the reverse."""
        into, out_of = (np.dtype(f"u{type.itemsize // len(x)}") for x in (targets, sources))
        into, out_of = (BOOL, BOOL) if type == BOOL else (into, out_of)
        writes, reads = (
            [self._target(x, into) for x in targets],
            [self._source(x, out_of) for x in sources],
        )
        if len(writes) == len(reads):
            return lambda active: writes[0](active, reads[0](active))

        def move(active):
            parts = np.stack([read(active) for read in reads], axis=1).view(into)
            for write, part in zip(writes, parts.T, strict=True):
                write(active, part)

        return move

    def _access(self, opcode, modifiers, operands):
        type, words = TYPES[modifiers[-1]], [word for word in modifiers if word not in _HINTS]
        if len(words) != (opcode in ("atom", "red")):
            raise Fault(f"the interpreter does not know {opcode}.{'.'.join(modifiers)}")
        targets = [] if opcode in ("st", "red") else _items(operands[0])
        address, *sources = operands[bool(targets) :]
        base, offset = re.fullmatch(r"\[([^+\]]+)\+?([^\]]*)\]", address).groups()
        writes = [self._target(name, type) for name in targets]
        reads = [self._source(name, type) for source in sources for name in _items(source)]
        if "param" in modifiers:
            values = np.frombuffer(self.arguments[base], type, len(writes), int(offset or 0))
            return lambda active: [
                write(active, x) for write, x in zip(writes, values, strict=True)
            ]
        start = self._source(base, TYPES["u32" if self.entry.bits_of(base) == 32 else "u64"])
        space = next((word for word in modifiers if word in (*WINDOWS, "const")), None)
        size = type.itemsize * (1 if words else len(writes) + len(reads))
        # An aligned vector may be loaded whole, for the sake of some of its elements.
        needed = [n for n, name in enumerate(targets) if self.entry.mentions[name] > 1]
        is_atomic = not _ORDERINGS.isdisjoint(modifiers)

        def access(active):
            pointers = start(active) + np.array(int(offset or 0)).astype(start(active).dtype)
            memory, at, who = self._locate(space, pointers.astype(np.int64), size, active)
            if words:
                change = _update(words[0], memory, *[read(active) for read in reads])
                old = memory.update(at, type, who, change)
                return [write(active, old) for write in writes]
            for n in needed:
                at_part = at + n * type.itemsize
                writes[n](
                    active,
                    memory.load(at_part, type, who, "nc" in modifiers, is_atomic, n == needed[0]),
                )
            for n, read in enumerate(reads):
                memory.store(at + n * type.itemsize, read(active), who)

        return access

    def _locate(self, space, at, size, active):
        """The memory that some addresses lie in, their places there, and who asks."""
        if space is None:
            space = next(
                (x for x, start in WINDOWS.items() if start >> 44 == at[0] >> 44), "global"
            )
            at = at - WINDOWS[space]
        elif space in ("global", "const"):
            space, at = "global", at - WINDOWS["global"]
        if (at % size).any():
            raise Fault(f"an access to {size} bytes of {space} memory is misaligned")
        if space != "global" and (at.min() < 0 or at.max() >= self.pitches[space]):
            raise Fault(f"an access to {space} memory is out of range")
        if space == "local":
            if self.traffic is not None:
                self.traffic["local accesses"] += len(at)
            return self.memories[space], at + self.everyone[active] * self.pitches[space], None
        if self.traffic is not None and space == "global":
            self.traffic.count_global(self.warp[active], at, size)
        elif self.traffic is not None:
            self.traffic.count_shared(self.warp[active], self.thread[active] % 32, at, size)
        if space == "shared":
            at = at + self.block[active] * self.pitches[space]
        return self.memories[space], at, self.stamps[active]


def _items(operand):
    return [item.strip() for item in operand.strip("{}").split(",")]


def _update(operation, memory, values, replacements=None):
    if operation == "cas":
        return lambda old, turn: np.where(old == values[turn], replacements[turn], old)
    if values.dtype == np.float32 and memory.name == "global":
        return lambda old, turn: _flushed(_flushed(old) + _flushed(values[turn]))
    return lambda old, turn: _UPDATES[operation](old, values[turn])


def _flushed(values):
    """An atomic sum of float32s in global memory takes subnormals for zeros."""
    return np.where(np.abs(values) < np.finfo(np.float32).tiny, np.copysign(0, values), values)
