"""The typing rules. One that gives a list of holes must wait until one of them is filled."""

from collections.abc import Sequence
from typing import Any

from tedsl.graph.errors import TypeCheckError
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.expr import Call, Expr, Function
from tedsl.graph.ir.patterns import (
    Match,
    Pattern,
    PatternConstructor,
    PatternTuple,
    PatternVar,
    missing_case,
)
from tedsl.graph.ir.spelling import Spelling
from tedsl.graph.ir.types import (
    FuncType,
    TensorType,
    TupleType,
    Type,
    TypeCall,
    walk_type,
)
from tedsl.graph.ops.relation import result_type
from tedsl.graph.typing.unify import (
    Hole,
    holes,
    instantiated,
    resized,
    resolved,
    size_bindings,
    unify,
)

Types = dict[Expr, Type]
_CONDITION = TensorType((), "bool")


def well_formed(declared: Type) -> Type:
    for part in walk_type(declared):
        if isinstance(part, TypeCall):
            if part.func.data is None:
                raise TypeCheckError(f"the data type {part.func.name} has no TypeData")
            if len(part.args) != (count := len(part.func.data.type_vars)):
                raise TypeCheckError(f"{part.func.name} takes {count} types, but got {part}")
    return declared


def field(whole: Type, index: int) -> Type | list[Hole]:
    if isinstance(whole, Hole):
        return [whole]
    if not isinstance(whole, TupleType) or index >= len(whole.fields):
        advice = "; use graph.take or graph.strided_slice" if isinstance(whole, TensorType) else ""
        raise TypeCheckError(f"{whole} has no field {index}{advice}")
    return whole.fields[index]


def operator_call(call: Call, operands: list[Type]) -> Type | list[Hole]:
    known = [resolved(operand) for operand in operands]
    if call.op.weights and isinstance(data := known[0], TensorType) and holes(*known):
        attrs = {name: call.op.parameters[name].attribute(x) for name, x in call.attrs.items()}
        arguments = call.op.arguments(known, attrs)
        for name, shape in call.op.weights(**arguments).items():
            if isinstance(arguments.get(name), Hole):
                unify(TensorType(shape, data.dtype), arguments[name])
        known = [resolved(operand) for operand in operands]
    return holes(*known) or result_type(call, known)


def pass_arguments(callee: Type, args: list[Type]) -> tuple[FuncType, dict[Any, Any]]:
    """The callee's type for these arguments, and what the call makes of its size variables."""
    if isinstance(callee, Hole):
        callee = unify(FuncType(args, Hole()), callee)
    signature, fresh = instantiated(callee)
    if not isinstance(signature, FuncType):
        raise TypeCheckError(f"{callee} is not a function")
    if len(args) != len(signature.arg_types):
        raise TypeCheckError(f"it takes {len(signature.arg_types)} arguments, but got {len(args)}")
    sizes = size_bindings(signature, args)
    formal = [resized(parameter, sizes) for parameter in signature.arg_types]
    # Functions go last, so that they learn what they will be called on from the other arguments.
    pairs = sorted(
        zip(args, formal, strict=True), key=lambda p: isinstance(resolved(p[0]), FuncType)
    )
    for actual, expected in pairs:
        unify(actual, expected, fresh)
    return FuncType(formal, signature.ret_type), sizes


def function_type(function: Function, parts: list[Type]) -> Type:
    *params, body = parts
    if function.ret_type is not None:
        unify(body, well_formed(function.ret_type))
    return FuncType(params, function.ret_type or body, function.type_params)


def bind(node: Expr, types: Types) -> None:
    """What a node says of the parts that come before its bodies."""
    if isinstance(node, nodes.Let):
        value = node.value
        if value in types:
            unify(types[value], types[node.var])
        elif isinstance(value, Function) and (value.ret_type or not value.type_params):
            # Its body may call it, and must find it to take what it declares.
            params = [types[param] for param in value.params]
            unify(FuncType(params, value.ret_type or Hole(), value.type_params), types[node.var])
    elif isinstance(node, nodes.If):
        unify(types[node.cond], _CONDITION)
    elif isinstance(node, Match):
        _match(node, types)


def _match(match: Match, types: Types) -> None:
    for clause in match.clauses:
        _bind_pattern(clause.pattern, types[match.value], types)
    missing = missing_case([clause.pattern for clause in match.clauses]) if match.complete else None
    if missing is not None:
        raise TypeCheckError(
            f"no clause matches {Spelling().pattern(missing)}; add one, or pass complete=False"
        )


def _bind_pattern(pattern: Pattern, value: Type, types: Types) -> None:
    fields: Sequence[Type] = ()
    if isinstance(pattern, PatternVar):
        unify(value, types[pattern.var])
    elif isinstance(pattern, PatternTuple):
        fields = [Hole() for _ in pattern.patterns]
        unify(value, TupleType(fields))
    elif isinstance(pattern, PatternConstructor):
        signature: Any = instantiated(pattern.constructor.signature)[0]
        unify(value, signature.ret_type)
        fields = signature.arg_types
    for inner, field in zip(pattern.patterns, fields, strict=True):
        _bind_pattern(inner, field, types)
