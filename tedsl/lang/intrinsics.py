"""Describing hand-written code by a small computation, so that its use can be proved."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tedsl.arith import polynomial
from tedsl.errors import DefinitionError, DTypeError
from tedsl.ir import (
    TRUE,
    ZERO,
    Buffer,
    Const,
    Expr,
    Intrinsic,
    Load,
    Range,
    Reduced,
    Reduction,
    Select,
    dtypes,
    find,
    loads,
    rewrite_reads,
    substitute,
    walk,
)
from tedsl.lang.definition import compares_indices
from tedsl.lang.rounding import widen_reductions
from tedsl.lang.sizes import check_name
from tedsl.lang.tensor import Tensor

_MOST_POINTS, _MOST_NODES = 2**18, 200


def intrinsic(
    output: Tensor,
    inputs: Sequence[Tensor],
    llvm: str,
    features: Sequence[str] = (),
    *,
    name: str | None = None,
    limits: Mapping[Tensor, tuple[int, int]] | None = None,
) -> Intrinsic:
    """Code for `tensorize` to use in place of loops that compute what `output` does.

    `llvm` defines one public function. For the output and then for each input, it takes a pointer
    and an `i64` stride for each axis, in elements; that of a last axis is 1. If `output` is a
    reduction, it adds into the output. The CPU must have the `features`. `limits` gives the lowest
    and the highest value of inputs for which the code is right only in between.
    """
    inputs = [inputs] if isinstance(inputs, Tensor) else inputs
    features = [features] if isinstance(features, str) else features
    _check_types(output, inputs, llvm, features)
    name, definition = check_name(output.name if name is None else name), output.op.definition
    if not definition or definition.kind != "compute" or len(definition.writes) != 1:
        raise DefinitionError(f"the output of the intrinsic {name} must be one te.compute")
    own: dict[Buffer, Buffer] = {
        x.buffer: Buffer(x.name, x.buffer.shape, x.dtype) for x in (output, *inputs)
    }
    inputs_read = output.op.inputs
    if len(own) <= len(inputs) or set(inputs_read) != {x.buffer for x in inputs}:
        read = ", ".join(x.name for x in inputs_read)
        raise DefinitionError(f"the intrinsic {name} must list each input once: {read}")
    if other := next((x for x in inputs_read if x.op.definition or x.contents), None):
        raise DefinitionError(f"the input {other.name} of {name} must be a te.placeholder")

    (write,), reduce = widen_reductions(definition).writes, tuple[Range, ...]()
    value = write.value
    match value:
        case Reduced(Reduction(state=(total,), operands=(item,), where=where) as each) if (
            where is TRUE
        ):
            reduce = each.ranges
            value = substitute(each.step[0], {total: write.target, item: each.sources[0]})
    _check_formula(name, value, (*definition.axes, *reduce), [x.buffer for x in inputs])

    def detached(expr: Expr) -> Expr:
        return rewrite_reads(
            expr, lambda x: Load(own[x.buffer], x.indices) if isinstance(x, Load) else None
        )

    return Intrinsic(
        name,
        llvm,
        tuple(feature.lstrip("+") for feature in features),
        tuple(own[x.buffer] for x in inputs),
        _limits(name, inputs, limits or {}),
        definition.axes,
        reduce,
        Load(own[output.buffer], write.target.indices),
        detached(value),
    )


def _check_types(output: object, inputs: object, llvm: object, features: object) -> None:
    def all_are(items: object, kind: type) -> bool:
        return isinstance(items, list | tuple) and all(isinstance(x, kind) for x in items)

    for fits, wanted, given in (
        (isinstance(output, Tensor), "a tensor as its output", output),
        (all_are(inputs, Tensor), "a list of placeholders as its inputs", inputs),
        (isinstance(llvm, str), "the text of LLVM IR", llvm),
        (all_are(features, str), "a list of names as its features", features),
    ):
        if not fits:
            raise DTypeError(f"te.intrinsic needs {wanted}, but got {given!r}")


def _check_formula(name: str, value: Expr, spans: Sequence[Range], inputs: list[Buffer]) -> None:
    """Every point of the loops is to do the same, and to read whatever the code may read."""
    ends = [span.stop for span in spans] + [size for x in inputs for size in x.shape]
    sizes = [end.value if isinstance(end, Const) else 0 for end in ends]
    problem = None
    if min(sizes, default=1) < 1 or any(span.start is not ZERO for span in spans):
        problem = "needs constant sizes of 1 or more, and reductions that start at 0"
    elif math.prod(sizes[: len(spans)]) > _MOST_POINTS or len(list(walk(value))) > _MOST_NODES:
        problem = f"may have {_MOST_POINTS} points and {_MOST_NODES} operations at most"
    elif find(Reduction, value):
        problem = "may be a reduction, of one value and with no `where`, but not hold one"
    elif not value.variables <= {span.var for span in spans}:
        problem = "cannot use scalars or sizes; make each a placeholder of shape ()"
    elif any(compares_indices(choice.condition) for choice in find(Select, value)):
        problem = "cannot choose by comparing indices"
    for buffer in () if problem else inputs:
        problem = problem or _misreads(buffer, value, spans)
    if problem:
        raise DefinitionError(f"the description of the intrinsic {name} {problem}")


def _misreads(buffer: Buffer, value: Expr, spans: Sequence[Range]) -> str | None:
    counts, shape = [polynomial(x.stop).constant for x in spans], shape_of(buffer)
    at: dict[Expr, np.ndarray] = dict(
        zip((span.var for span in spans), np.indices(counts, sparse=True), strict=True)
    )
    read = set[int]()
    for load in (x for x in loads(value) if x.buffer is buffer):
        flat = np.array(0)
        for index, size in zip(map(polynomial, load.indices), shape, strict=True):
            if any(len(term) > 1 or term[0] not in at for term in index.terms if term):
                return f"needs sums of multiples of its axes as indices, but reads {load}"
            place = sum(
                (at[m[0]] * c for m, c in index.terms.items() if m), np.array(index.constant)
            )
            if place.min() < 0 or place.max() >= size:
                return f"reads {load} outside {buffer.name}"
            flat = flat * size + place
        read.update(flat.ravel().tolist())
    return None if len(read) == math.prod(shape) else f"must read all of {buffer.name}"


def shape_of(buffer: Buffer) -> tuple[int, ...]:
    """That of an intrinsic's output or input, as numbers."""
    return tuple(polynomial(size).constant for size in buffer.shape)


def _limits(
    name: str, inputs: Sequence[Tensor], given: Mapping[Tensor, tuple[int, int]]
) -> tuple[tuple[int, int] | None, ...]:
    found: dict[Buffer, tuple[int, int] | None] = dict.fromkeys(x.buffer for x in inputs)
    if not isinstance(given, Mapping):
        raise DTypeError(f"the limits of {name} must map inputs to pairs, but got {given!r}")
    for tensor, ends in given.items():
        if getattr(tensor, "buffer", None) not in found or not dtypes.is_integer(tensor.dtype):
            raise DefinitionError(f"{name} has limits for {tensor!r}, which is no integer input")
        least, most = dtypes.limits(tensor.dtype)
        match ends:
            case (int(low), int(high)) if least <= low <= high <= most:
                found[tensor.buffer] = low, high
            case _:
                raise DefinitionError(
                    f"the limits of {tensor.name} must be two {tensor.dtype}s in order, "
                    f"but are {ends!r}"
                )
    return tuple(found.values())
