"""The last steps of compilation for a CPU: LLVM IR, object file, kernel."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from tedsl.codegen.cpu.linking import Linkage, generate_callee
from tedsl.codegen.cpu.program import generate
from tedsl.codegen.llvm.machine import assemble
from tedsl.constants import constants_in, has_constants, with_constants
from tedsl.driver import cache
from tedsl.driver.intrinsics import check_intrinsic
from tedsl.driver.recipes import Recipe
from tedsl.errors import TargetError
from tedsl.ir import Buffer, CallIntrinsic, Program, Stmt, walk
from tedsl.ir.serialize import from_json, large_constants
from tedsl.ir.stmt import has_launches
from tedsl.runtime.kernel import FORMAT, Kernel
from tedsl.runtime.signature import Signature
from tedsl.runtime.variants import Aliases
from tedsl.target.cpu import Cpu


class Callee(NamedTuple):
    """A program that is compiled alone, for others to invoke. It is plain data."""

    code: bytes
    source: bytes
    linkage: Sequence[Any]


def compile_callee(program: Program, cpu: Cpu) -> Callee:
    _check_intrinsics(program, cpu)
    text, linkage = generate_callee(program, cpu)
    code, optimized = _object_file(program, text, cpu)
    return Callee(code, optimized.encode(), linkage)


def compile_program(program: Program, cpu: Cpu, callees: Mapping[Program, Callee]) -> Kernel:
    if has_launches(program.body):
        raise TargetError(f'{program.name} is scheduled for a GPU, so it needs target="cuda"')
    _check_intrinsics(program, cpu)
    return _compiled(program, cpu, callees)


def _check_intrinsics(program: Program, cpu: Cpu) -> None:
    calls = walk(program.body, enter=lambda node: isinstance(node, Stmt))
    for intrinsic in dict.fromkeys(x.intrinsic for x in calls if isinstance(x, CallIntrinsic)):
        check_intrinsic(intrinsic, cpu, partial(_compiled, cpu=cpu, callees={}))


def _compiled(program: Program, cpu: Cpu, callees: Mapping[Program, Callee]) -> Kernel:
    linkages = {each: Linkage(*callee.linkage) for each, callee in callees.items()}
    text, signature = generate(program, cpu, linkages.items())
    code, optimized = _object_file(program, text, cpu)
    linked = {linkages[each].symbol: (c.code, c.source) for each, c in callees.items()}
    in_place = None if callees else partial(_in_place, program, cpu)
    recipe = Recipe(program)
    return Kernel(code, signature, optimized, FORMAT, recipe, [*linked.values()], in_place)


def _in_place(program: Program, cpu: Cpu, aliases: Aliases) -> tuple[Kernel, Aliases] | None:
    """A program's kernel for those of `aliases` that are proved safe, if any are."""
    from tedsl.lowering.in_place import in_place

    buffers = {n: param for n, param in enumerate(program.params) if isinstance(param, Buffer)}
    changed, safe = in_place(program, {buffers[n]: buffers[out] for n, out in aliases.items()})
    held = {n: out for n, out in aliases.items() if buffers[n] in safe}
    return (compile_program(changed, cpu, {}), held) if held else None


def stored_in_place(data: Mapping[str, Any], aliases: Aliases) -> tuple[Kernel, Aliases] | None:
    """`_in_place`, for a kernel's data."""
    if data["program"] is None or data.get("linked"):
        return None
    program = from_json(data["program"], constants_in(data["code"]))
    return _in_place(program, _target(Signature.from_data(data["signature"])), aliases)


def _object_file(program: Program, text: str, cpu: Cpu) -> tuple[bytes, str]:
    """The machine code of a program's LLVM IR, with its constants, and the optimised IR."""
    code, optimized = _assembled(text, cpu)
    if has_constants(code):
        code = with_constants(code, large_constants(program))
    return code, optimized


def _assembled(text: str, cpu: Cpu) -> tuple[bytes, str]:
    """`assemble`, through the cache. The text names its own triple, CPU and features."""
    if not cache.is_on():
        return assemble(text, cpu.triple)
    key = cache.key_of("object", text)
    if found := cache.get(key):
        return found["code"], found["source"].decode()
    code, optimized = assemble(text, cpu.triple)
    cache.put(key, {"code": code, "source": optimized.encode()})
    return code, optimized


def target_of(kernel: Kernel) -> Cpu:
    """A target for which `program_of(kernel)` compiles to the same code."""
    if type(kernel) is not Kernel:
        raise TargetError(
            f"{kernel.name} is for a GPU, and only a CPU's kernels can be looked into"
        )
    return _target(kernel.signature)


def _target(signature: Signature) -> Cpu:
    features, arithmetic = tuple(signature.features), tuple(signature.arithmetic)
    return Cpu(signature.triple, signature.cpu, features, arithmetic=arithmetic)
