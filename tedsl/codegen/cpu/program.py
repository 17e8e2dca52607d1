"""From a finalized program to LLVM IR, and the signature that says how to call it.

The module exports two C functions. Both return 0, or else 1 after filling in `report`, which
starts with a zero: first the number of the failure, from 1, and then the values in its message.

    int32_t tedsl_prepare(const int64_t **shapes, int64_t *slots, int64_t *report);
    int32_t tedsl_run(void **data, const int64_t *slots, int64_t *report);

`shapes` and `data` have an entry for each parameter, which is unused for a scalar. The caller puts
scalar parameters in the first slots, floats as doubles. `tedsl_prepare` fills in the others, the
bound sizes and then the extents that are not constant, and tests the requirements. For an output
whose shape depends on data, `data` points to a zeroed record, into which `tedsl_run` writes an
address from `malloc` and the shape.

It may import `tedsl_parallel`, `tedsl_acquire`, `tedsl_release` and `tedsl_clock`, which
`tedsl.runtime` defines. `tedsl.runtime.signature` describes the signature.
"""

from collections.abc import Collection, Iterable
from typing import Any

from tedsl.codegen.cpu.linking import SERVICES, Linkage, declare_callee
from tedsl.codegen.cpu.statements import CpuStatements, program_function
from tedsl.codegen.llvm.statements import Statements
from tedsl.codegen.llvm.unit import Unit
from tedsl.ir import Buffer, Const, Expr, Program, Var, dtypes, new_var, show, unwind
from tedsl.ir.dtypes import SIZE_LIMIT
from tedsl.llvm.values import F64, I32, I64, PTR, Value
from tedsl.target.cpu import Cpu


def generate(
    program: Program, cpu: Cpu, callees: Iterable[tuple[Program, Linkage]] = ()
) -> tuple[str, dict[str, Any]]:
    """The program's LLVM IR, and its signature as plain data. `callees` are compiled already."""
    unit, imported = Unit(cpu), set[str]()
    for callee, linkage in callees:
        declare_callee(unit, callee, linkage)
        imported.update(linkage.imports)
    _emit_run(unit, program)
    return with_signature(unit, program, imported)


def with_signature(
    unit: Unit, program: Program, imported: Collection[str] = ()
) -> tuple[str, dict[str, Any]]:
    """Add `tedsl_prepare` to a unit that has its `tedsl_run`, and describe the two."""
    slots: dict[Expr, int] = {var: place for place, var in enumerate(program.scalars)}
    cpu, position = unit.target, {param: place for place, param in enumerate(program.params)}
    for buffer in program.buffers:
        for extent in () if buffer in unit.late_outputs else buffer.shape:
            if not isinstance(extent, Const):
                slots.setdefault(extent, len(slots))
    _emit_prepare(unit, program, position, slots)

    def describe(param: Buffer | Var) -> dict[str, Any]:
        common = {"name": param.name, "dtype": param.dtype}
        if isinstance(param, Var):
            return {
                **common,
                "kind": "size" if param.kind == "size" else "scalar",
                "slot": slots[param],
            }
        if param in unit.late_outputs:
            return {**common, "kind": "late output", "shape": [0] * len(param.shape)}
        shape = [e.value if isinstance(e, Const) else ~slots[e] for e in param.shape]
        return {**common, "kind": "output" if param in outputs else "input", "shape": shape}

    outputs = set(program.outputs)
    signature = {
        "name": program.name,
        "triple": cpu.triple,
        "cpu": cpu.name,
        "features": list(cpu.features),
        **({"arithmetic": list(cpu.arithmetic)} if cpu.arithmetic else {}),
        "params": [describe(param) for param in program.params],
        "slots": [show(expr) for expr in slots],
        "bindings": [[slots[b.var], position[b.buffer], b.axis] for b in program.bindings],
        "failures": [[error, list(message)] for error, message in unit.failures],
        "imports": [name for name in SERVICES if name in unit.module or name in imported],
        "brief_up_to": unit.brief_up_to,
    }
    return unit.source(), signature


def read_slot(function: Statements, slots: Value, place: int, dtype: str) -> Value:
    stored, type = ("float64", F64) if dtypes.is_float(dtype) else ("int64", I64)
    return function.arithmetic.cast(function.b.load(type, slots, place), stored, dtype)


def _emit_run(unit: Unit, program: Program) -> None:
    b = unit.module.function("tedsl_run", I32, [PTR, PTR, PTR], exported=True)
    data, slots, report = b.params
    function = CpuStatements(unit, b, report)
    pointers = [b.load(PTR, data, n) for n, x in enumerate(program.params) if isinstance(x, Buffer)]
    scalars = [read_slot(function, slots, i, var.dtype) for i, var in enumerate(program.scalars)]
    b.ret(b.call(unwind(program_function(unit, program)), I32, report, *pointers, *scalars))


def _emit_prepare(
    unit: Unit, program: Program, position: dict[Buffer | Var, int], places: dict[Expr, int]
) -> None:
    """Every slot is filled before anything can fail, so that the caller can explain a mismatch."""
    b = unit.module.function("tedsl_prepare", I32, [PTR, PTR, PTR], exported=True)
    shapes, slots, report = b.params
    function = CpuStatements(unit, b, report)
    for param in program.params:
        if isinstance(param, Var):
            function.bind(param, read_slot(function, slots, places[param], param.dtype))
    for binding in program.bindings:
        extent = new_var("extent")
        function.bind(
            extent, b.load(I64, b.load(PTR, shapes, position[binding.buffer]), binding.axis)
        )
        function.bind(binding.var, *function.values_of(binding.value(extent)))
    derived = [expr for expr in places if expr not in program.params]
    for expr, value in zip(derived, function.values_of(*derived), strict=True):
        b.store(function.arithmetic.cast(value, expr.dtype, "int64"), slots, places[expr])

    for binding in program.bindings:
        size = function.values[binding.var]
        with b.when(b.compare("uge", size, SIZE_LIMIT), rare=True):
            name, rule = binding.var.name, "but a size is at least 0 and below 2**48"
            source = f"the shape of {binding.buffer.name} makes {name} = "
            function.fail("ShapeError", source, size, f", {rule}")
    if len(places) > len(program.scalars):
        with b.when(function.overflows(derived), rare=True):
            function.fail("MemoryError", "with these sizes, an array is larger than any memory")
    for requirement in program.requirements:
        unwind(function.run(requirement))
    function.finish()
