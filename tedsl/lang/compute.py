"""Defining tensors element by element."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

from numpy.typing import DTypeLike

from tedsl.errors import DefinitionError, DTypeError
from tedsl.ir import ZERO, Expr, Load, Range, dtypes, new_var
from tedsl.lang.definition import Definition, Write, buffers_read
from tedsl.lang.numpy_syntax import as_formula
from tedsl.lang.requirements import claim_requirements, requirements
from tedsl.lang.sizes import as_shape, check_name
from tedsl.lang.tensor import Operation, Output, Tensor
from tedsl.lang.value import Axis, as_value

F = TypeVar("F", bound=Callable[..., Any])


def placeholder(shape: Any, dtype: DTypeLike = "float32", name: str = "placeholder") -> Tensor:
    """An input of a kernel.

    >>> from tedsl import te
    >>> te.placeholder((te.var("n"), 3), name="points")
    Tensor('points', (n, 3), float32)
    """
    buffer = Output(check_name(name), as_shape(shape, name), dtypes.canonical(dtype))
    return Operation(name, [buffer]).output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor whose element `[i, j, ...]` is `fcompute(i, j, ...)`; several, for a tuple.

    >>> from tedsl import te
    >>> x = te.placeholder((8,), name="x")
    >>> te.compute((7,), lambda i: x[i + 1] - x[i], name="steps")
    Tensor('steps', (7,), float32)
    """
    if not isinstance(attrs, Mapping | None):
        raise DTypeError(f"the attrs of {name} must be a mapping, but got {attrs!r}")
    axes = axes_for(fcompute, as_shape(shape, check_name(name)), name)
    result = as_formula(fcompute, *map(Axis, axes))
    several = isinstance(result, tuple | list)
    if result is None or (several and not result):
        raise DefinitionError(f"the function of {name} must return a value, but gave {result!r}")
    values = [as_value(value).expr for value in (result if several else [result])]
    op = define_compute(name, axes, values, tag, attrs)
    claim_requirements([op])
    tensors = tuple(buffer.tensor for buffer in op.buffers)
    return tensors if several else tensors[0]


def define_compute(
    name: str,
    axes: tuple[Range, ...],
    values: Sequence[Expr],
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Operation:
    """The operation that holds `values` at each point of `axes`."""
    shape, index = tuple(axis.stop for axis in axes), tuple(axis.var for axis in axes)
    names = [name] if len(values) == 1 else [f"{name}.{n}" for n in range(len(values))]
    buffers = [Output(n, shape, value.dtype) for n, value in zip(names, values, strict=True)]
    writes = tuple(Write(Load(b, index), value) for b, value in zip(buffers, values, strict=True))
    return Operation(name, buffers, checked(Definition("compute", axes, writes), name), tag, attrs)


def checked(definition: Definition, name: str) -> Definition:
    """The definition, once it is sure that each of its indices belongs to a loop."""
    nests = [definition.axes, *(fill.axes for fill in definition.fills)]
    own = {axis.var for axes in nests for axis in axes}
    if stray := sorted(v.name for v in definition.variables - own if v.kind == "index"):
        raise DefinitionError(
            f"{name} uses the index {stray[0]}, which is neither one of its own nor the axis of "
            f"a reduction around it, as in te.sum(..., axis={stray[0]})"
        )
    return definition


def axes_for(function: Any, shape: tuple[Expr, ...], name: str, skip: int = 0) -> tuple[Range, ...]:
    """An axis for each size, named after the function's parameters beyond the first `skip`."""
    if not callable(function):
        raise DTypeError(f"{name} needs a function of its indices, but got {function!r}")
    try:
        signature = inspect.signature(function)
    except ValueError:  # Some built-in functions do not tell their parameters.
        signature = inspect.signature(lambda *index: None)
    try:
        bound = signature.bind(*range(skip + len(shape))).arguments
    except TypeError:
        raise DefinitionError(
            f"{name} has shape {shape}, so its function must take {skip + len(shape)} "
            f"arguments, but it takes {signature}"
        ) from None
    names = [parameter for parameter, given in bound.items() if isinstance(given, int)][skip:]
    names += [f"i{n}" for n in range(len(names), len(shape))]
    return tuple(Range(new_var(n), ZERO, size) for n, size in zip(names, shape, strict=True))


def _copy_of(tensor: Tensor) -> Tensor:
    return compute(tensor.shape, lambda *index: tensor[index], name=tensor.name)


def keeping_requirements(function: F, name: str = "") -> F:
    """Make all that `function` requires hold for each tensor that it returns, and for no other.

    The message of one that fails at a call starts with `name`.
    """

    @wraps(function)
    def traced(*args: Any, **kwargs: Any) -> Any:
        start = next(Operation.serials)
        with requirements(name) as checks:
            result = function(*args, **kwargs)

        def attach(item: Any) -> Any:
            if isinstance(item, tuple | list):
                return (list if isinstance(item, list) else tuple)(map(attach, item))
            if not isinstance(item, Tensor) or set(checks) <= set(item.op.requirements):
                return item
            # An older tensor is used elsewhere too, and a check of data may need this one first.
            if item.op.serial < start or not item.op.definition or buffers_read(*checks):
                item = _copy_of(item)
            item.op.requirements = tuple(dict.fromkeys([*item.op.requirements, *checks]))
            return item

        return attach(result) if checks else result

    return cast(F, traced)
