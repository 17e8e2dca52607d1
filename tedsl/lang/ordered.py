"""Computations whose order matters: recurrences, scatters and scans."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from numpy.typing import DTypeLike

from tedsl import poly
from tedsl.arith import simplify
from tedsl.errors import ArgumentError, DefinitionError, DTypeError, ShapeError
from tedsl.ir import (
    ONE,
    ZERO,
    Binary,
    Buffer,
    Checked,
    Compare,
    Expr,
    Failure,
    Load,
    Node,
    Range,
    Unary,
    all_of,
    dtypes,
    loads,
    new_var,
    rewrite_reads,
)
from tedsl.lang import functions
from tedsl.lang.compute import axes_for, checked
from tedsl.lang.definition import Definition, Fill, Write, accesses, domain, earlier, in_bounds
from tedsl.lang.numpy_syntax import as_formula
from tedsl.lang.promotion import promoted
from tedsl.lang.requirements import claim_requirements, require
from tedsl.lang.sizes import as_shape, check_name
from tedsl.lang.tensor import Operation, Output, Tensor, producers_first
from tedsl.lang.value import Axis, Value, as_index, as_value

_COMBINERS = {"add": functions.add, "max": functions.maximum, "min": functions.minimum}


def _stored(item: Any, dtype: str, name: str) -> Expr:
    """A value to be written to a tensor. It is converted, unless that would drop a fraction."""
    value = as_value(item)
    if dtypes.is_float(value.dtype) and not dtypes.is_float(dtype):
        raise DTypeError(
            f"{name} holds {dtype}, but is given {value.dtype}; convert it with .astype"
        )
    return promoted(value, dtype)


def recurrence(
    shape: Any, dtype: DTypeLike, fcompute: Callable[..., Any], name: str = "recurrence"
) -> Tensor:
    """A tensor that may read its own earlier elements, in row-major order.

    >>> from tedsl import te
    >>> te.recurrence(
    ...     (10,), "int64", lambda f, i: te.if_then_else(i < 2, i, f[i - 1] + f[i - 2]), name="fib"
    ... )
    Tensor('fib', (10,), int64)
    """
    buffer = Output(check_name(name), as_shape(shape, name), dtypes.canonical(dtype))
    axes = axes_for(fcompute, buffer.shape, name, skip=1)
    op = Operation(name, [buffer])
    index = tuple(axis.var for axis in axes)
    value = _stored(as_formula(fcompute, buffer.tensor, *map(Axis, axes)), buffer.dtype, name)
    read = [load.buffer for load in loads(value) if load.buffer is not buffer]
    if op in producers_first(other.op for other in read if isinstance(other, Output)):
        raise DefinitionError(
            f"{name} reads itself through another tensor; read it directly, or use te.scan"
        )

    unsure = _late_reads(value, {buffer}, axes, lambda load: earlier(load.indices, index), name)

    def guard(node: Node) -> Node | None:
        if not isinstance(node, Load) or node.buffer is not buffer or not unsure:
            return None
        reason = " is read before it is computed, by "
        message = (*element_text(node), reason, *element_text(target))
        return Checked(earlier(node.indices, index), Failure("BoundsError", message), node)

    target = Load(buffer, index)
    write = Write(target, rewrite_reads(value, guard))
    op.definition = checked(Definition("recurrence", axes, (write,)), name)
    claim_requirements([op])
    return buffer.tensor


def element_text(load: Load) -> list[str | Expr]:
    """An element as part of a `Failure`'s message."""
    parts = [part for index in load.indices for part in (", ", index)]
    return [f"{load.buffer.name}[", *parts[1:], "]"]


def _late_reads(
    root: Node,
    buffers: set[Buffer],
    axes: tuple[Range, ...],
    allowed: Callable[[Load], Expr],
    name: str,
) -> list[Load]:
    """The reads not proved to be `allowed`. One that is proved not to be is an error."""
    unsure = []
    for access in accesses(root, lambda load: load.buffer in buffers, domain(axes)):
        load, point = access.load, [axis.var for axis in axes]
        late = [*access.conditions, in_bounds(load), Unary("not", allowed(load))]
        witness = poly.find_witness(late, [*point, *load.indices])
        if witness and witness.certain:
            at = ", ".join(f"{var.name}={witness.values[var]}" for var in point)
            element = ", ".join(str(witness.values[index]) for index in load.indices)
            raise DefinitionError(
                f"{name} can read only earlier elements, but iteration {at or '()'} reads "
                f"{load.buffer.name}[{element}], which is not computed yet"
            )
        if witness:
            unsure.append(load)
    return unsure


def _copy(source: Tensor, buffer: Output, shape: tuple[Expr, ...]) -> Fill:
    axes = tuple(Range(new_var(f"i{n}"), ZERO, size) for n, size in enumerate(shape))
    index = tuple(axis.var for axis in axes)
    return Fill(axes, Load(buffer, index), Load(source.buffer, index))


def scatter(
    init: Tensor,
    domain: Any,
    fwrite: Callable[..., Any],
    combine: Any = None,
    name: str = "scatter",
) -> Tensor:
    """A copy of `init` with one write for each point of the shape `domain`, applied in order.

    `fwrite` gives `(index, value)` or `(index, value, when)`. The value replaces the element, or
    is merged into it by `combine`: "add", "max", "min", or a function of the old and new values.

    >>> from tedsl import te
    >>> pixels = te.placeholder((100,), "uint8", name="pixels")
    >>> zeros = te.compute((256,), lambda b: 0)
    >>> te.scatter(zeros, pixels.shape, lambda i: (pixels[i], 1), combine="add", name="histogram")
    Tensor('histogram', (256,), int32)
    """
    if not isinstance(init, Tensor):
        raise DTypeError(f"{name} needs a tensor to start from, but got {init!r}")
    merge = _COMBINERS.get(combine) if isinstance(combine, str) else combine
    if combine is not None and not callable(merge):
        raise ArgumentError(
            f"combine must be 'add', 'max', 'min' or a function, but got {combine!r}"
        )
    buffer = Output(check_name(name), init.buffer.shape, init.dtype)
    axes = axes_for(fwrite, as_shape(domain, name), name)
    write = as_formula(fwrite, *map(Axis, axes))
    if not isinstance(write, tuple | list) or len(write) not in (2, 3):
        raise DefinitionError(
            f"the function of {name} must give (index, value[, when]), but gave {write!r}"
        )
    index, value, when = (*write, True)[:3]
    index = index if isinstance(index, tuple | list) else [index]
    if len(index) != init.ndim:
        raise ShapeError(f"{name} has {init.ndim} axes, but its index has {len(index)} entries")
    target = Load(buffer, tuple(as_index(i, f"an index of {name}") for i in index))
    if merge:
        value = merge(Value(target), Value(_stored(value, init.dtype, name)))
    writes = (Write(target, _stored(value, init.dtype, name), as_value(when).to(dtypes.BOOL)),)
    fills = (_copy(init, buffer, buffer.shape),)
    definition = Definition("scatter", axes, writes, fills, isinstance(combine, str))
    op = Operation(name, [buffer], checked(definition, name))
    claim_requirements([op])
    return buffer.tensor


class Scan(Operation):
    """A scan. At each step its `body` runs, reading the outputs under the names of `states`."""

    states: tuple[Output, ...]
    body: tuple[Operation, ...]

    @property
    def scan_axis(self) -> Axis:
        return self.axis[0]


def scan(
    init: Any, update: Any, state_placeholder: Any, inputs: Any = None, name: str = "scan"
) -> Any:
    """A recurrence over axis 0: the first steps are `init`, and each later one is from `update`.

    `update` reads earlier steps through `state_placeholder`. All three may be lists, for several
    states. `inputs` is not needed, since what `update` reads is found from its definition.

    >>> from tedsl import te
    >>> x, state = te.placeholder((6, 4), name="x"), te.placeholder((6, 4), name="state")
    >>> first = te.compute((1, 4), lambda _, i: x[0, i])
    >>> step = te.compute((6, 4), lambda t, i: state[t - 1, i] + x[t, i])
    >>> te.scan(first, step, state, name="total")
    Tensor('total', (6, 4), float32)
    """
    several = isinstance(update, tuple | list)
    inits, updates, states = (
        list(x) if isinstance(x, tuple | list) else [x] for x in (init, update, state_placeholder)
    )
    _check_states(inits, updates, states, check_name(name))
    names = [name] if len(states) == 1 else [f"{name}.{n}" for n in range(len(states))]
    buffers = [Output(n, s.buffer.shape, s.dtype) for n, s in zip(names, states, strict=True)]

    op = Scan(name, buffers, _scan_definition(buffers, inits, updates))
    op.states = tuple(state.buffer for state in states)
    op.body = _scan_body(op, inits, updates)
    claim_requirements([op])
    return tuple(b.tensor for b in buffers) if several else buffers[0].tensor


def _scan_definition(
    buffers: Sequence[Output], inits: Sequence[Tensor], updates: Sequence[Tensor]
) -> Definition:
    """The loops cover the largest state; a smaller one sits out the points that it lacks."""
    widest = max(updates, key=lambda tensor: tensor.ndim)
    shapes = [(*b.shape, *[ONE] * (widest.ndim - len(b.shape))) for b in buffers]
    given, length = inits[0].buffer.shape[0], buffers[0].shape[0]
    axes = [Range(new_var(widest.op.axis[0].name), given, length)]
    for n in range(1, widest.ndim):
        largest = reduce(lambda a, b: Binary("max", a, b), [shape[n] for shape in shapes])
        axes.append(Range(new_var(widest.op.axis[n].name), ZERO, simplify(largest)))
    writes = []
    for buffer, shape, source in zip(buffers, shapes, updates, strict=True):
        index = tuple(axis.var for axis in axes[: source.ndim])
        sizes = zip(axes, shape, strict=True)
        inside = all_of(*(Compare("lt", a.var, size) for a, size in sizes if size is not a.stop))
        writes.append(Write(Load(buffer, index), Load(source.buffer, index), inside))
    first = simplify(Binary("min", given, length))
    fills = (_copy(i, b, (first, *b.shape[1:])) for i, b in zip(inits, buffers, strict=True))
    return Definition("scan", tuple(axes), tuple(writes), tuple(fills))


def _check_states(inits: list[Any], updates: list[Any], states: list[Any], name: str) -> None:
    if not states or not len(inits) == len(updates) == len(states):
        raise DefinitionError(f"{name} needs one init and one update for each state")
    for tensor in (*inits, *updates, *states):
        if not isinstance(tensor, Tensor) or tensor.ndim == 0:
            raise DTypeError(f"{name} needs tensors whose axis 0 is time, but got {tensor!r}")
    for init, update, state in zip(inits, updates, states, strict=True):
        if state.op.definition or not update.op.definition or update.op.definition.kind == "scan":
            raise DefinitionError(
                f"{name} needs a placeholder as its state and a compute to update it"
            )
        if not init.dtype == update.dtype == state.dtype:
            raise DTypeError(f"{name} needs one dtype, but got {init}, {update} and {state}")
        message = f"{name}: the shapes of {init}, {update} and {state} do not match"
        require(init.ndim == update.ndim == state.ndim, message)
        pairs = [
            *zip(update.shape, state.shape, strict=True),
            *zip(init.shape[1:], state.shape[1:], strict=True),
            (init.shape[0], inits[0].shape[0]),
            (state.shape[0], states[0].shape[0]),
        ]
        require(functions.all(*(a == b for a, b in pairs)), message)


def _scan_body(
    op: Scan, inits: Sequence[Tensor], updates: Sequence[Tensor]
) -> tuple[Operation, ...]:
    """The operations that depend on the states, once each is seen to look only backwards."""
    assert op.definition
    states, steps = set[Buffer](op.states), op.definition.axes[0]
    inner: set[Buffer] = set()
    body = []
    if any(states.intersection(p.buffers) for p in producers_first(t.op for t in inits)):
        raise DefinitionError(f"the init of {op.name} cannot read its state")
    for each in producers_first(tensor.op for tensor in updates):
        definition = each.definition
        if not definition or not any(b in states or b in inner for b in each.inputs):
            continue
        if definition.kind == "scan" or not definition.axes or not each.buffers[0].shape:
            raise DefinitionError(
                f"{each.name} depends on the state of {op.name}, so it must be a compute, "
                "recurrence or scatter whose axis 0 is time"
            )
        inner.update(each.buffers)
        body.append(each)
        nests: list[tuple[tuple[Range, ...], Node]] = [(f.axes, f) for f in definition.fills]
        for axes, root in [*nests, *((definition.axes, write) for write in definition.writes)]:
            _check_step(root, (steps.replace(var=axes[0].var), *axes[1:]), inner, op)
    return tuple(body)


def _check_step(root: Node, axes: tuple[Range, ...], inner: set[Buffer], op: Scan) -> None:
    time = axes[0].var
    for load in loads(root):
        if load.buffer in inner and simplify(load.indices[0]) is not time:
            raise DefinitionError(
                f"{load} is part of a step of {op.name}, so it can be used only at the time "
                f"{time.name}; earlier times come from the state"
            )
    states = set[Buffer](op.states)
    late = _late_reads(root, states, axes, lambda x: Compare("lt", x.indices[0], time), op.name)
    if late:
        raise DefinitionError(f"{late[0]} is not proved to be an earlier step of {op.name}")
