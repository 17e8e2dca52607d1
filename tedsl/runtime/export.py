"""A kernel for a C program: an object file that needs only the C library, and its header.

The object holds the kernel, its own copy of the thread pool and the scratch allocator, and a
function that turns C arguments into the slots and pointers of `tedsl.codegen.cpu.program`.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np

from tedsl.errors import ArgumentError
from tedsl.runtime import native
from tedsl.runtime.archive import as_path, write_atomically
from tedsl.runtime.arguments import spell_shape
from tedsl.runtime.signature import SIZE_LIMIT, Param, Signature

_C_TYPES = {"bool": "bool", "float16": "uint16_t", "float32": "float", "float64": "double"}
_BAD_SIZE = "a size is negative, too large, or not of the form that the shapes need"


class _Argument(NamedTuple):
    c_type: str
    llvm_type: str
    about: str


def export(signature: Signature, source: str, path: Any, name: str | None) -> None:
    """Write the object file and the header, side by side."""
    if name is None:
        name = "tedsl_" + re.sub(r"\W+", "_", signature.name, flags=re.ASCII)
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise ArgumentError(f"the name of a C function must be an identifier, but got {name!r}")
    stem = re.sub(r"\.[oh]$", "", str(as_path(path)))
    wrapper = _Wrapper(signature)
    write_atomically(f"{stem}.o", [_object_file(signature.triple, [wrapper.text(), source], name)])
    write_atomically(f"{stem}.h", [_header(signature, wrapper.arguments, name).encode()])


def _object_file(triple: str, texts: list[str], name: str) -> bytes:
    texts += [native.support_text(f"{part}.ll", triple) for part in ("export", "pool", "services")]
    public = {"tedsl_export": name, "tedsl_export_threads": f"{name}_set_num_threads"}
    machine = native.machine(triple)
    with llvm.create_context() as context, llvm.parse_assembly("", context) as module:
        module.triple, module.data_layout = triple, str(machine.target_data)
        for text in texts:
            module.link_in(llvm.parse_assembly(text, context))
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
        return bytes(machine.emit_object(module))


class _Wrapper:
    """The LLVM IR of the function that C calls, and its arguments."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.arguments: list[_Argument] = []
        self.lines: list[str] = []
        self._serials = count()

    def _emit(self, instruction: str) -> str:
        self.lines.append(f"%v{(serial := next(self._serials))} = {instruction}")
        return f"%v{serial}"

    def _argument(self, c_type: str, llvm_type: str, about: str) -> str:
        self.arguments.append(_Argument(c_type, llvm_type, about))
        return f"%a{len(self.arguments) - 1}"

    def _words(self, length: int) -> str:
        words = self._emit(f"alloca [{length + 1} x i64]")
        self.lines.append(f"store [{length + 1} x i64] zeroinitializer, ptr {words}")
        return words

    def _load(self, words: str, index: int) -> str:
        address = self._emit(f"getelementptr i64, ptr {words}, i64 {index}")
        return self._emit(f"load i64, ptr {address}")

    def _store(self, typed: str, words: str, index: int) -> None:
        address = self._emit(f"getelementptr i64, ptr {words}, i64 {index}")
        self.lines.append(f"store {typed}, ptr {address}")

    def _leave_if(self, comparison: str, label: str) -> None:
        failed = self._emit(f"icmp {comparison}")
        self.lines += [f"br i1 {failed}, label %{label}, label {failed}.ok", f"{failed[1:]}.ok:"]

    def _scalar(self, param: Param) -> str:
        """Take a scalar argument, and give it as its slot holds it."""
        dtype = np.dtype("float32" if param.dtype == "float16" else param.dtype)
        c_type = _c_type(dtype.name)
        llvm_type = c_type if dtype.kind == "f" else f"i{8 * dtype.itemsize}"
        value = self._argument(c_type, llvm_type, param.name)
        wide, widen = {"f": ("double", "fpext"), "i": ("i64", "sext")}.get(
            dtype.kind, ("i64", "zext")
        )
        if param.kind == "size":
            self._leave_if(f"uge i64 {value}, {SIZE_LIMIT}", "bad_size")
        if llvm_type != wide:
            value = self._emit(f"{widen} {llvm_type} {value} to {wide}")
        return f"{wide} {value}"

    def text(self) -> str:
        signature, params = self.signature, self.signature.params
        data, shapes = self._words(len(params)), self._words(len(params))
        slots, report = self._words(len(signature.slots)), self._words(signature.report_words)
        extents = [self._words(1 + len(param.shape)) for param in params]
        late = []
        for position, (param, words) in enumerate(zip(params, extents, strict=True)):
            if not param.is_array:
                self._store(self._scalar(param), slots, param.slot)
                continue
            element, pointer = _c_type(param.dtype), words
            about = f"{param.name}: {param.dtype} {spell_shape(signature, param)}"
            if param.kind == "late output":
                result = self._argument(f"{element} **", "ptr", f"{about}, to be freed with free()")
                shape = self._argument("int64_t *", "ptr", f"receives the shape of {param.name}")
                late.append((words, len(param.shape), result, shape))
            else:
                qualifier = "" if param.is_output else "const "
                pointer = self._argument(f"{qualifier}{element} *", "ptr", about)
            self._store(f"ptr {pointer}", data, position)
            self._store(f"ptr {words}", shapes, position)

        given = {}
        for _, position, axis in signature.bindings:
            slot = ~params[position].shape[axis]
            about = f"{signature.slots[slot]}: the size of axis {axis} of {params[position].name}"
            given[slot] = self._argument("int64_t", "i64", about)
            self._store(f"i64 {given[slot]}", extents[position], axis)
        status = self._emit(f"call i32 @tedsl_prepare(ptr {shapes}, ptr {slots}, ptr {report})")
        self._leave_if(f"ne i32 {status}, 0", "failed")
        for slot in sorted({~extent for param in params for extent in param.shape if extent < 0}):
            size = self._load(slots, slot)
            self._leave_if(f"slt i64 {size}, 0", "bad_size")
            self._leave_if(f"ne i64 {size}, {given.get(slot, size)}", "bad_size")

        self.lines.append("call void @tedsl_export_start()")
        status = self._emit(f"call i32 @tedsl_run(ptr {data}, ptr {slots}, ptr {report})")
        self._leave_if(f"ne i32 {status}, 0", "failed")
        for record, rank, result, shape in late:
            self._store(f"i64 {self._load(record, 0)}", result, 0)
            for axis in range(rank):
                self._store(f"i64 {self._load(record, 1 + axis)}", shape, axis)
        self.lines += [
            "ret i32 0",
            "bad_size:",
            f"ret i32 {len(signature.failures) + 1}",
            "failed:",
        ]
        for record, *_ in late:
            self.lines.append(f"call void @free(ptr {self._emit(f'load ptr, ptr {record}')})")
        code = self._emit(f"trunc i64 {self._load(report, 0)} to i32")
        taken = ", ".join(f"{each.llvm_type} %a{n}" for n, each in enumerate(self.arguments))
        return "\n".join(
            [
                "declare i32 @tedsl_prepare(ptr, ptr, ptr)",
                "declare i32 @tedsl_run(ptr, ptr, ptr)",
                "declare void @tedsl_export_start()",
                "declare void @free(ptr)",
                f"define i32 @tedsl_export({taken}) {{",
                *self.lines,
                f"ret i32 {code}\n}}",
            ]
        )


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
