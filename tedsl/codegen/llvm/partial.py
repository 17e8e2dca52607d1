"""Masked moves that the CPU has no instruction for: bytes with AVX2, say, or anything with NEON.

LLVM would write out a branch for each lane. These have none, or are short loops.
"""

from tedsl.codegen.llvm.lanes import Mask
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I1, I64, PTR, VOID, Type, Value, const

_PAGE = 4096
_WORD_BITS = 64


def load(b: Builder, type: Type, address: Value, mask: Value) -> Value:
    """The active lanes of the vector at `address`. The others hold anything."""
    # A vector that lies within one page, of which some lane may be read, cannot fault.
    in_page = b.op("and", b.cast("ptrtoint", address, I64), _PAGE - 1)
    crosses = b.compare("sgt", in_page, _PAGE - type.lanes * type.bits // 8)
    unsafe = b.op("or", crosses, b.op("xor", b.any(mask), True))
    before, spare = b.block, b.alloca(type)
    with b.when(unsafe, rare=True):
        _copy(b, type, spare, address, mask)
        copied = spare, b.block
    source = b.phi((address, before), copied).value
    whole = b.emit(type, f"load volatile {type}, {source}, align {type.bits // 8}")
    return b.emit(type, f"freeze {whole}")


def store(b: Builder, value: Value, address: Value, mask: Value) -> None:
    spare = b.alloca(value.type)
    b.store(value, spare)
    _copy(b, value.type, address, spare, mask)


def gather(b: Builder, element: Type, pointer: Value, indices: Value, mask: Mask | None) -> Value:
    """Load lane by lane. An inactive lane loads the first element, which spares it a branch."""
    if mask:
        indices = b.select(mask.lanes, indices, 0)
        if mask.may_be_empty:
            pointer = b.select(mask.any, pointer, b.module.table("nothing", I64, [0]))
    result = const(indices.type.of(element), 0)
    for lane in range(indices.type.lanes):
        result = b.insert(result, b.load(element, pointer, b.extract(indices, lane)), lane)
    return result


def scatter(b: Builder, value: Value, pointer: Value, indices: Value, mask: Value) -> None:
    """Store the active lanes in order."""
    bits, element = _as_bits(b, mask), value.type.integer.scalar
    listed, lanes = b.alloca(indices.type), b.alloca(value.type)
    b.store(indices, listed)
    b.store(value, lanes)
    if (name := f"scatter.{element}.{bits.type}") not in b.module:
        own = b.module.function(name, VOID, [PTR, PTR, PTR, bits.type], "noinline")
        memory, index_list, lane_list, active = own.params
        before, again, done = own.block, own.label("again"), own.label("done")
        own.branch(own.compare("ne", active, 0), again, done)
        own.start(again)
        left = own.phi((active, before))
        zeros = own.call(f"llvm.cttz.{bits.type}", bits.type, left.value, const(I1, True))
        lane = own.resize(zeros, I64)
        own.store(own.load(element, lane_list, lane), memory, own.load(I64, index_list, lane))
        left.add(rest := own.op("and", left.value, own.op("sub", left.value, 1)), again)
        own.branch(own.compare("ne", rest, 0), again, done)
        own.start(done)
        own.ret()
    b.call(name, VOID, pointer, listed, lanes, bits)


def _as_bits(b: Builder, mask: Value) -> Value:
    """An integer with a bit for each lane, of whole words."""
    exact = Type(f"i{mask.type.lanes}")
    bits = b.emit(exact, f"bitcast {mask} to {exact}")
    return b.cast("zext", bits, Type(f"i{-(-exact.bits // _WORD_BITS) * _WORD_BITS}"))


def _copy(b: Builder, type: Type, target: Value, source: Value, mask: Value) -> None:
    """Copy the active lanes: a word at a time where all of its lanes are."""
    bits, element = _as_bits(b, mask), type.integer.scalar
    if (name := f"copy.{element}.{bits.type}") not in b.module:
        own = b.module.function(name, VOID, [PTR, PTR, bits.type], "noinline")
        before, again, done = own.block, own.label("again"), own.label("done")
        own.jump(again)
        own.start(again)
        to, read, left = (own.phi((value, before)) for value in own.params)

        def advance(lanes: int) -> None:
            to.add(own.offset(to.value, element, lanes), own.block)
            read.add(own.offset(read.value, element, lanes), own.block)
            left.add(rest := own.op("lshr", left.value, lanes), own.block)
            own.branch(own.compare("ne", rest, 0), again, done)

        def all_active(lanes: int) -> Value:
            return own.compare("eq", own.op("and", left.value, 2**lanes - 1), 2**lanes - 1)

        if (lanes := _WORD_BITS // element.bits) > 1:
            with own.when(all_active(lanes)):
                own.store(own.load(element.vector(lanes), read.value), to.value)
                advance(lanes)
        with own.when(all_active(1)):
            own.store(own.load(element, read.value), to.value)
        advance(1)
        own.start(done)
        own.ret()
    b.call(name, VOID, target, source, bits)
