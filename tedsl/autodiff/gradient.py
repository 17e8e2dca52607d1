"""`te.gradient`: its arguments, and its results as tensors that a kernel can write."""

from collections.abc import Sequence

import numpy as np

from tedsl.autodiff.adjoints import axes_of
from tedsl.autodiff.derivatives import converted
from tedsl.autodiff.formulas import Contribution
from tedsl.autodiff.jacobians import for_unit_heads
from tedsl.autodiff.nests import index_of, tabulate, zero
from tedsl.autodiff.sweep import Sweep
from tedsl.errors import ArgumentError, DefinitionError, DTypeError, ShapeError
from tedsl.ir import Expr, Load, dtypes
from tedsl.lang import (
    Output,
    Scan,
    Tensor,
    Value,
    as_value,
    broadcast_index,
    constant,
    placeholder,
    producers_first,
    require,
)
from tedsl.lang.definition import buffers_read
from tedsl.lang.requirements import claim_requirements, requirements

Head = Tensor | Value | np.ndarray | float


def gradient(
    output: Tensor | Value | Sequence[Tensor],
    inputs: Tensor | Sequence[Tensor],
    head: Head | Sequence[Head] | None = None,
) -> list[Tensor]:
    """For each of `inputs`, the gradient of `sum(output * head)` with respect to it.

    With no `head`, that is the Jacobian, of shape `output.shape + input.shape`, and so the plain
    gradient of a scalar. `output` may be a list, with a list of heads. Ties and kinks follow
    PyTorch, and a branch that is not taken contributes nothing, not even a NaN.

    >>> import numpy as np, tedsl
    >>> from tedsl import te
    >>> tedsl.jit(lambda x: te.gradient((x * x).sum(), [x]))(np.array([1.0, 5.0]))
    [array([ 2., 10.])]
    """
    several = isinstance(output, list | tuple)
    outputs = [_buffer(x, "the output") for x in (output if several else [output])]  # type: ignore[union-attr]
    sources = [
        _buffer(x, "an input") for x in (inputs if isinstance(inputs, list | tuple) else [inputs])
    ]
    if several and not (isinstance(head, list | tuple) and len(head) == len(outputs)):
        raise ArgumentError(f"the gradient of {len(outputs)} outputs needs a list of as many heads")
    unit = None
    if head is None and outputs[0].shape:
        head = placeholder(outputs[0].tensor.shape, dtypes.computed_in(outputs[0].dtype), "head")
        unit = head.buffer
    heads = head if several else [1.0 if head is None else head]

    ops = producers_first(buffer.op for buffer in outputs)
    claim_requirements(ops[::-1])
    _check_outside_steps([op for op in ops if isinstance(op, Scan)], sources)
    with requirements("gradient") as checks:
        seeds = list(map(_seed, outputs, heads))  # type: ignore[arg-type]
    newest = placeholder(()).op.serial
    found = Sweep(producers_first([*(x.op for x in sources), *ops]), sources).run(seeds).adjoints

    results: list[Output] = []
    for source in sources:
        result = found[source].buffer if source in found else None
        fits = result and (result.name, result.dtype) == (f"{source.name}.grad", source.dtype)
        if not result or not fits or result.op.serial < newest or result in results:
            axes = axes_of(source)
            value = Load(result, index_of(axes)) if result else zero(source.dtype)
            result = tabulate(f"{source.name}.grad", axes, converted(value, source.dtype))
        results.append(result)
    results = for_unit_heads(results, unit) if unit else results

    # What the computation requires of sizes holds for its gradient, which may not run any of it.
    checks += [check for op in ops for check in op.requirements if not buffers_read(check)]
    for result in results:
        result.op.requirements = tuple(dict.fromkeys([*result.op.requirements, *checks]))
    return [result.tensor for result in results]


def _buffer(tensor: object, role: str) -> Output:
    if isinstance(tensor, Value) and role == "the output":
        tensor = tabulate("output", (), tensor.expr).tensor
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"gradient: {role} must be a tensor, but got {tensor!r:.80}")
    if not dtypes.is_float(tensor.dtype):
        raise DTypeError(
            f"gradient: {role} must hold floats, but {tensor.name} holds {tensor.dtype}; "
            "convert it with .astype"
        )
    return tensor.buffer


def _check_outside_steps(scans: Sequence[Scan], sources: Sequence[Output]) -> None:
    for op in scans:
        for source in sources:
            if source in op.states or source.op in op.body:
                raise DefinitionError(
                    f"gradient: {source.name} is part of a step of {op.name}; ask for the gradient "
                    f"of {op.name} itself, or of what its steps read"
                )


def _seed(output: Output, head: Head) -> Contribution:
    axes = axes_of(output)
    if isinstance(head, np.ndarray | list) and np.ndim(head):
        head = constant(head, "head")
    if isinstance(head, Tensor):
        shape = output.tensor.shape
        message = f"gradient: a head of shape {head.shape} does not fit {output.name}, of {shape}"
        if head.ndim > len(shape):
            raise ShapeError(message)
        for given, size in zip(head.shape[::-1], shape[::-1], strict=False):
            require((given == size) | (given == 1), message)
        point = [Value(var, "index") for var in index_of(axes)]
        head = head(*broadcast_index(head.shape, shape, point))
    value: Expr = as_value(head).to(dtypes.computed_in(output.dtype))
    return Contribution(axes, Load(output, index_of(axes)), value)
