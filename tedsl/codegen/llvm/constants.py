"""Constant buffers: a small one is part of the LLVM IR, and a large one only has room in it."""

from tedsl.constants import HEADER_BYTES, header
from tedsl.ir import Contents
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I8, PTR, Value


def constant_address(b: Builder, contents: Contents) -> Value:
    """Where the elements are. Buffers with the same contents share them."""
    name = f"tedsl.constant.{contents.digest}"
    if name not in b.module:
        b.module.add(name, f"@{name} = {_definition(contents)}, align 64")
    return b.offset(Value(PTR, f"@{name}"), I8, 0 if contents.is_small else HEADER_BYTES)


def _definition(contents: Contents) -> str:
    if contents.is_small:
        return f"private unnamed_addr constant {_array(bytes(contents.data))}"
    # LLVM must not take the zeros for the values, nor drop a buffer that the program names.
    size = len(contents.data)
    type = f"<{{[{HEADER_BYTES} x i8], [{size} x i8]}}>"
    room = f"<{{{_array(header(contents.digest, size))}, [{size} x i8] zeroinitializer}}>"
    return f"weak_odr hidden externally_initialized constant {type} {room}"


def _array(data: bytes) -> str:
    escaped = "".join(f"\\{byte:02X}" for byte in data)
    return f'[{len(data)} x i8] c"{escaped}"'
