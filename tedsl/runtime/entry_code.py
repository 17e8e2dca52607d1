"""The code of the one built-in function through which Python calls every kernel.

It takes arguments that are just right, and declines all others, with nothing changed, to the slow
path. Its `self` is a tuple that starts with the address of a `KernelTable`.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

from tedsl.llvm.builder import Module
from tedsl.llvm.values import F64, I1, I8, I32, I64, NULL, PTR, VOID, Value, const
from tedsl.runtime.layouts import (
    MOST_AXES,
    Array,
    DType,
    KernelTable,
    Object,
    ParamRow,
    Role,
    VariantRow,
    Variants,
)

_TYPES = {ctypes.c_int8: I8, ctypes.c_int32: I32, ctypes.c_int64: I64, ctypes.c_void_p: PTR}
_ZERO = const(I64, 0)


def entry_module() -> Module:
    """A module that defines `tedsl_entry`."""
    module = Module()
    _Entry(module).emit()
    return module


class _Entry:
    def __init__(self, module: Module) -> None:
        self.b = b = module.function("tedsl_entry", PTR, [PTR, PTR, I64, PTR], exported=True)
        owner, self.args, self.given, self.keywords = b.params
        self.table = b.call("PyLong_AsVoidPtr", PTR, b.call("PyTuple_GetItem", PTR, owner, _ZERO))
        self.count = self.kernel("count")
        self.allocates = b.compare("ne", self.given, self.count)
        # For each parameter: its array, its shape, and where its memory begins and ends.
        self.arrays, self.shapes, self.begins, self.ends = (
            self.words(self.count) for _ in range(4)
        )
        self.slots = self.words(self.kernel("slots"))
        self.report = self.words(self.kernel("report_words"))
        b.store(_ZERO, self.report)
        # The outputs, to each of which a reference is held, and how many there are so far.
        self.results, self.held = self.words(self.count), self.variable(_ZERO)
        self.work = self.variable(_ZERO)
        """The largest integer or number of elements."""

    def emit(self) -> None:
        b = self.b
        miscounted = b.op("and", self.allocates, b.compare("ne", self.given, self.kernel("inputs")))
        b.leave_if(b.op("or", miscounted, b.compare("ne", self.keywords, NULL)), "decline")
        self.take_arguments()
        unmet = b.call_pointer(self.kernel("prepare"), I32, self.shapes, self.slots, self.report)
        self.require(b.compare("eq", unmet, 0))
        with self.each_param() as (position, param, role), b.when(self.is_array(role)):
            self.place_array(position, param, role)
        variant = self.choose_variant()
        with b.when(b.compare("ne", self.run(variant), 0), rare=True):
            self.raise_failure(variant)
        self.return_results()

        b.start("decline")
        self.drop_results()
        slow = self.kernel("otherwise")
        b.ret(b.call("PyObject_Vectorcall", PTR, slow, self.args, self.given, self.keywords))

    def take_arguments(self) -> None:
        """Test types, dtypes, ranks and layouts, and put scalars in their slots."""
        b, used = self.b, self.variable(_ZERO)
        with self.each_param() as (position, param, role):
            for column in self.arrays, self.begins, self.ends:
                b.store(NULL, column, position)
            omitted = b.op("and", b.compare("eq", role, Role.OUTPUT), self.allocates)
            with b.when(b.op("xor", omitted, True)):
                value = b.load(PTR, self.args, self.increment(used))
                self.require_equal(self.get(Object, value, "type"), param, "type")
                with b.when(self.is_array(role)):
                    self.take_array(value, position, param)
                with b.when(b.compare("eq", role, Role.INTEGER)):
                    self.take_integer(value, param)
                with b.when(b.compare("eq", role, Role.FLOAT)):
                    number = b.call("PyFloat_AsDouble", F64, value)
                    b.store(number, self.slots, self.get(ParamRow, param, "slot"))

    def take_integer(self, value: Value, param: Value) -> None:
        b, overflow = self.b, self.b.alloca(I32)
        number = b.call("PyLong_AsLongLongAndOverflow", I64, value, overflow)
        self.require(b.compare("eq", b.load(I32, overflow), 0))
        self.require(b.compare("sge", number, self.get(ParamRow, param, "lowest")))
        self.require(b.compare("sle", number, self.get(ParamRow, param, "highest")))
        b.store(number, self.slots, self.get(ParamRow, param, "slot"))
        self.note_work(number)

    def take_array(self, array: Value, position: Value, param: Value) -> None:
        b, dtype = self.b, self.get(Array, array, "dtype")
        b.store(array, self.arrays, position)
        b.store(self.get(Array, array, "shape"), self.shapes, position)
        number = b.resize(self.get(DType, dtype, "number"), I64)
        bit = b.op("lshr", self.get(ParamRow, param, "numbers"), b.intrinsic("umin", number, 63))
        same = b.compare("eq", dtype, self.get(ParamRow, param, "dtype"))  # bfloat16 has no bit.
        self.require(b.op("or", b.resize(bit, I1), same))
        self.require(b.compare("ne", self.get(DType, dtype, "byte_order"), ord(">")))
        flags, wanted = (
            b.resize(self.get(Array, array, "flags"), I64),
            self.get(ParamRow, param, "flags"),
        )
        self.require(b.compare("eq", b.op("and", flags, wanted), wanted))
        self.require_equal(b.resize(self.get(Array, array, "rank"), I64), param, "rank")

    def place_array(self, position: Value, param: Value, role: Value) -> None:
        """Test an array's shape, or create it if it was left out, and note where it lies."""
        b, extents, elements = self.b, self.b.alloca(I64, MOST_AXES), self.variable(const(I64, 1))
        passed, rank = b.load(PTR, self.arrays, position), self.get(ParamRow, param, "rank")
        missing, declared = b.compare("eq", passed, NULL), self.get(ParamRow, param, "extents")
        actual = b.select(missing, extents, b.load(PTR, self.shapes, position))
        with b.loop(0, rank) as axis:
            code = b.load(I64, declared, axis)
            in_slot = b.offset(self.slots, I64, b.op("xor", code, -1))
            extent = b.load(
                I64, b.select(b.compare("slt", code, 0), in_slot, b.offset(declared, I64, axis))
            )
            b.store(extent, extents, axis)
            self.require(b.compare("eq", extent, b.load(I64, actual, axis)))
            b.store(b.op("mul", b.load(I64, elements), extent), elements)
        with b.when(missing):
            b.store(self.create_array(param, rank, extents), self.arrays, position)
        array, length = b.load(PTR, self.arrays, position), b.load(I64, elements)
        begin, size = self.get(Array, array, "data"), self.get(ParamRow, param, "itemsize")
        b.store(begin, self.begins, position)
        b.store(b.offset(begin, I8, b.op("mul", length, size)), self.ends, position)
        self.note_work(length)
        with b.when(b.compare("eq", role, Role.OUTPUT)):
            b.call("Py_IncRef", VOID, passed)
            b.store(array, self.results, self.increment(self.held))

    def create_array(self, param: Value, rank: Value, extents: Value) -> Value:
        b, dtype = self.b, self.get(ParamRow, param, "dtype")
        b.call("Py_IncRef", VOID, dtype)
        layout = b.resize(rank, I32), extents, NULL, NULL, const(I32, 0), NULL
        array = b.call(
            "PyArray_NewFromDescr", PTR, self.get(ParamRow, param, "type"), dtype, *layout
        )
        with b.when(b.compare("eq", array, NULL), rare=True):
            b.call("PyErr_Clear", VOID)
            b.jump("decline")
        return array

    def choose_variant(self) -> Value:
        """The code for the way in which these arguments share memory."""
        b, variants = self.b, self.kernel("variants")
        rows = b.offset(variants, I8, Variants.rows.offset)
        chosen = self.variable(rows)
        with b.when(b.op("xor", self.allocates, True)):
            aliases, shares = self.find_aliases()
            with b.when(shares):
                b.store(NULL, chosen)
                with b.loop(1, self.get(Variants, variants, "count")) as number:
                    row = b.offset(rows, I8, b.op("mul", number, ctypes.sizeof(VariantRow)))
                    theirs, size = self.get(VariantRow, row, "aliases"), b.op("mul", self.count, 8)
                    with b.when(b.compare("eq", b.call("memcmp", I32, aliases, theirs, size), 0)):
                        b.store(row, chosen)
                self.require(b.compare("ne", b.load(PTR, chosen), NULL))
        return b.load(PTR, chosen)

    def find_aliases(self) -> tuple[Value, Value]:
        """The output that each input is, and whether any is one. Other overlaps are declined."""
        b, aliases, shares = self.b, self.words(self.count), self.variable(_ZERO)
        with b.loop(0, self.count) as position:
            b.store(const(I64, -1), aliases, position)
        with self.each_param() as (output, _, role), b.when(b.compare("eq", role, Role.OUTPUT)):
            begin, end = b.load(PTR, self.begins, output), b.load(PTR, self.ends, output)
            with b.loop(0, self.count) as other:
                first, last = b.load(PTR, self.begins, other), b.load(PTR, self.ends, other)
                meets = b.op("and", b.compare("ult", begin, last), b.compare("ugt", end, first))
                with b.when(b.op("and", meets, b.compare("ne", other, output))):
                    self.require(b.compare("eq", begin, first))
                    self.require_same_shape(*(b.load(PTR, self.arrays, n) for n in (output, other)))
                    b.store(output, aliases, other)
                    self.increment(shares)
        return aliases, b.compare("ne", b.load(I64, shares), 0)

    def require_same_shape(self, first: Value, second: Value) -> None:
        b, rank = self.b, self.get(Array, first, "rank")
        self.require(b.compare("eq", rank, self.get(Array, second, "rank")))
        shapes = self.get(Array, first, "shape"), self.get(Array, second, "shape")
        with b.loop(0, b.resize(rank, I64)) as axis:
            self.require(b.compare("eq", *(b.load(I64, shape, axis) for shape in shapes)))

    def run(self, variant: Value) -> Value:
        """Run the kernel, without the GIL unless the call is brief, and give its status."""
        b, thread = self.b, self.b.alloca(PTR)
        is_long = b.compare("sgt", b.load(I64, self.work), self.kernel("brief_up_to"))
        arguments = self.get(VariantRow, variant, "run"), self.begins, self.slots, self.report
        with b.when(is_long):
            b.store(b.call("PyEval_SaveThread", PTR), thread)
        status = b.call("tedsl_call", I32, *arguments, self.kernel("flushes"))
        with b.when(is_long):
            b.call("PyEval_RestoreThread", VOID, b.load(PTR, thread))
        return status

    def raise_failure(self, variant: Value) -> None:
        b = self.b
        self.drop_results()
        size = b.op("mul", self.kernel("report_words"), 8)
        report = b.call("PyBytes_FromStringAndSize", PTR, self.report, size)
        with b.when(b.compare("ne", report, NULL)):
            b.call(
                "PyObject_CallOneArg", PTR, self.get(VariantRow, variant, "raise_failure"), report
            )
            b.call("Py_DecRef", VOID, report)
        b.ret(NULL)

    def return_results(self) -> None:
        """Return the one output, or else a tuple of them, which takes over the references."""
        b, held = self.b, self.b.load(I64, self.held)
        with b.when(b.compare("eq", held, 1)):
            b.ret(b.load(PTR, self.results))
        several = b.call("PyTuple_New", PTR, held)
        with b.when(b.compare("eq", several, NULL), rare=True):
            self.drop_results()
            b.ret(NULL)
        with b.loop(0, held) as place:
            b.call("PyTuple_SetItem", I32, several, place, b.load(PTR, self.results, place))
        b.ret(several)

    def drop_results(self) -> None:
        with self.b.loop(0, self.b.load(I64, self.held)) as place:
            self.b.call("Py_DecRef", VOID, self.b.load(PTR, self.results, place))

    @contextmanager
    def each_param(self) -> Iterator[tuple[Value, Value, Value]]:
        """Loop over the position, the `ParamRow` and the role of each parameter."""
        b, rows = self.b, self.kernel("params")
        with b.loop(0, self.count) as position:
            param = b.offset(rows, I8, b.op("mul", position, ctypes.sizeof(ParamRow)))
            yield position, param, self.get(ParamRow, param, "role")

    def is_array(self, role: Value) -> Value:
        return self.b.compare("uge", role, Role.INPUT)

    def require(self, condition: Value) -> None:
        onward = self.b.label("next")
        self.b.branch(condition, onward, "decline")
        self.b.start(onward)

    def require_equal(self, value: Value, param: Value, field: str) -> None:
        self.require(self.b.compare("eq", value, self.get(ParamRow, param, field)))

    def note_work(self, amount: Value) -> None:
        self.b.store(self.b.intrinsic("smax", self.b.load(I64, self.work), amount), self.work)

    def get(self, layout: type[ctypes.Structure], pointer: Value, field: str) -> Value:
        c_type = next(each[1] for each in layout._fields_ if each[0] == field)
        return self.b.load(
            _TYPES[c_type], self.b.offset(pointer, I8, getattr(layout, field).offset)
        )

    def kernel(self, field: str) -> Value:
        return self.get(KernelTable, self.table, field)

    def words(self, count: Value) -> Value:
        return self.b.emit(PTR, f"alloca i64, {count}")

    def variable(self, initial: Value) -> Value:
        address = self.b.alloca(initial.type)
        self.b.store(initial, address)
        return address

    def increment(self, variable: Value) -> Value:
        """Add one to a variable, and give what it was."""
        before = self.b.load(I64, variable)
        self.b.store(self.b.op("add", before, 1), variable)
        return before
