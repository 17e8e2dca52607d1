"""A kernel for a C program: an object file that needs only the C library, and its header.

The object holds the kernel, its own copy of the thread pool and the scratch allocator, and a
function that turns C arguments into the slots and pointers of `tedsl.codegen.cpu.program`.
"""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tedsl.errors import ArgumentError
from tedsl.llvm.builder import Builder, Module
from tedsl.llvm.machine import target_machine
from tedsl.llvm.values import F64, I32, I64, PTR, VOID, Type, Value, const
from tedsl.runtime import native
from tedsl.runtime.archive import as_path, write_atomically
from tedsl.runtime.arguments import spell_shape
from tedsl.runtime.signature import SIZE_LIMIT, Param, Signature

_C_TYPES = {"bool": "bool", "float32": "float", "float64": "double"}
_C_TYPES |= dict.fromkeys(["float16", "bfloat16"], "uint16_t")
_BAD_SIZE = "a size is negative, too large, or not of the form that the shapes need"


class _Argument(NamedTuple):
    c_type: str
    llvm_type: Type
    about: str


def export(
    signature: Signature, source: str, path: str | os.PathLike[str], name: str | None
) -> None:
    """Write the object file and the header, side by side."""
    if name is None:
        name = "tedsl_" + re.sub(r"\W+", "_", signature.name, flags=re.ASCII)
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ArgumentError(f"the name of a C function must be an identifier, but got {name!r}")
    stem = re.sub(r"\.[oh]$", "", str(as_path(path)))
    arguments = list(_arguments(signature))
    texts = [str(_wrapper(signature, arguments)), source]
    write_atomically(f"{stem}.o", [_object_file(signature.triple, texts, name)])
    write_atomically(f"{stem}.h", [_header(signature, arguments, name).encode()])


def _object_file(triple: str, texts: list[str], name: str) -> bytes:
    support = native.support_texts(triple, "export.ll", "pool.ll", "services.ll")
    public = {"tedsl_export": name, "tedsl_export_threads": f"{name}_set_num_threads"}
    with native.linked_module(triple, [*texts, *support]) as module:
        symbols = {value.name: value for value in (*module.functions, *module.global_variables)}
        for old, value in symbols.items():
            if value.is_declaration and old == name:
                raise ArgumentError(f"{name} is a function of the C library; choose another name")
            if not value.is_declaration:
                # Hidden, so that any number of kernels can be linked into one program.
                value.name, value.linkage = f"tedsl.{old}", "internal"
        for old, new in public.items():
            symbols[old].name, symbols[old].linkage = new, "external"
        module.verify()
        return bytes(target_machine(triple).emit_object(module))


def _arguments(signature: Signature) -> Iterator[_Argument]:
    """Those of the C function: the kernel's own, and then each size that is read from a shape."""
    for param in signature.params:
        if not param.is_array:
            dtype = _scalar_dtype(param)
            c_type = _c_type(dtype.name)
            llvm_type = Type(c_type if dtype.kind == "f" else f"i{8 * dtype.itemsize}")
            yield _Argument(c_type, llvm_type, param.name)
            continue
        element = _c_type(param.dtype)
        about = f"{param.name}: {param.dtype} {spell_shape(signature, param)}"
        if param.kind == "late output":
            yield _Argument(f"{element} **", PTR, f"{about}, to be freed with free()")
            yield _Argument("int64_t *", PTR, f"receives the shape of {param.name}")
        else:
            yield _Argument(f"{'' if param.is_output else 'const '}{element} *", PTR, about)
    for _, position, axis in signature.bindings:
        param = signature.params[position]
        about = f"{signature.slots[~param.shape[axis]]}: the size of axis {axis} of {param.name}"
        yield _Argument("int64_t", I64, about)


def _scalar_dtype(param: Param) -> np.dtype:
    """C has no floats narrower than float32."""
    return np.dtype("float32" if param.dtype.endswith("float16") else param.dtype)


def _zeros(b: Builder, count: int) -> Value:
    words = b.alloca(I64, count + 1)
    b.do(f"store [{count + 1} x i64] zeroinitializer, {words}")
    return words


def _wrapper(signature: Signature, arguments: list[_Argument]) -> Module:
    """The function that C calls."""
    module, params = Module(), signature.params
    b = module.function("tedsl_export", I32, [a.llvm_type for a in arguments], exported=True)
    passed = iter(b.params)
    data, shapes = _zeros(b, len(params)), _zeros(b, len(params))
    slots, report = _zeros(b, len(signature.slots)), _zeros(b, signature.report_words)
    # The shape of an array, or for a late output the record of its address and shape.
    extents = [_zeros(b, 1 + len(param.shape)) for param in params]
    late = []
    for position, (param, words) in enumerate(zip(params, extents, strict=True)):
        if not param.is_array:
            _store_scalar(b, param, next(passed), slots)
            continue
        if param.kind == "late output":
            late.append((words, len(param.shape), next(passed), next(passed)))
        b.store(words if param.kind == "late output" else next(passed), data, position)
        b.store(words, shapes, position)

    given = {}
    for _, position, axis in signature.bindings:
        given[~params[position].shape[axis]] = size = next(passed)
        b.store(size, extents[position], axis)
    b.leave_if(b.compare("ne", b.call("tedsl_prepare", I32, shapes, slots, report), 0), "failed")
    for slot in sorted({~extent for param in params for extent in param.shape if extent < 0}):
        size = b.load(I64, slots, slot)
        b.leave_if(b.compare("slt", size, 0), "bad_size")
        b.leave_if(b.compare("ne", size, given.get(slot, size)), "bad_size")

    b.call("tedsl_export_start", VOID)
    run = module.add("tedsl_run", "declare i32 @tedsl_run(ptr, ptr, ptr)")
    flushes = const(I64, signature.flushes_subnormals)
    status = b.call("tedsl_call", I32, run, data, slots, report, flushes)
    b.leave_if(b.compare("ne", status, 0), "failed")
    for record, rank, result, shape in late:
        b.store(b.load(PTR, record), result)
        for axis in range(rank):
            b.store(b.load(I64, record, 1 + axis), shape, axis)
    b.ret(const(I32, 0))

    b.start("bad_size")
    b.ret(const(I32, len(signature.failures) + 1))
    b.start("failed")
    for record, *_ in late:
        b.call("free", VOID, b.load(PTR, record))
    b.ret(b.resize(b.load(I64, report), I32))
    return module


def _store_scalar(b: Builder, param: Param, value: Value, slots: Value) -> None:
    if param.kind == "size":
        b.leave_if(b.compare("uge", value, SIZE_LIMIT), "bad_size")
    if value.type.is_float:
        b.store(b.cast("fpext", value, F64), slots, param.slot)
    else:
        b.store(b.resize(value, I64, signed=_scalar_dtype(param).kind == "i"), slots, param.slot)


def _c_type(dtype: str) -> str:
    return _C_TYPES.get(dtype, f"{dtype}_t")


def _escaped(text: str) -> str:
    """Any text as it may stand in a C string or comment."""
    plain = text.encode(errors="replace").decode("latin-1")
    special = r'[^ -~]|["\\]|(?<=\*)/|(?<=/)\*|(?<=\?)\?'
    return re.sub(special, lambda match: f"\\{ord(match[0]):03o}", plain)


def _messages(signature: Signature) -> Iterator[str]:
    yield "success"
    for _, parts in signature.failures:
        yield "".join("?" if part is None else part for part in parts)
    yield _BAD_SIZE


def _header(signature: Signature, arguments: list[_Argument], name: str) -> str:
    # The names are in comments, as one may be a keyword or a macro in the program that includes it.
    taken = ",".join(f"\n    {each.c_type} /* {_escaped(each.about)} */" for each in arguments)
    cases = "\n".join(
        f'    case {code}: return "{_escaped(message)}";'
        for code, message in enumerate(_messages(signature))
    )
    return f"""\
/* {_escaped(signature.name)}, compiled by tedsl for {signature.triple}.
   The CPU must have: {" ".join(signature.features)}.
   Link the object file with -pthread -lm. */

#ifndef TEDSL_{name}_H
#define TEDSL_{name}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Arrays are dense and row-major, and no output may overlap another array. Several threads may
   call it at once. Returns 0, or a code that {name}_error explains. */
int {name}({taken or "void"});

/* How many threads run parallel loops. The default is the number of CPUs that are online. */
void {name}_set_num_threads(int);

static inline const char *{name}_error(int code) {{
    switch (code) {{
{cases}
    default: return "unknown error";
    }}
}}

#ifdef __cplusplus
}}
#endif

#endif
"""
