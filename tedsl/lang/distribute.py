"""The step of a counting sort, which a scatter cannot do: where it writes depends on its writes."""

from collections.abc import Callable, Sequence

from tedsl.ir import ZERO, Load, Range, new_var
from tedsl.lang.compute import checked
from tedsl.lang.definition import Definition, Fill, Write
from tedsl.lang.requirements import claim_requirements
from tedsl.lang.tensor import Operation, Output, Tensor
from tedsl.lang.value import Axis, Value, as_index, const


def distribute(
    items: Sequence[Tensor], starts: Tensor, bucket: Callable[..., Value], name: str
) -> list[Tensor]:
    """Move the elements of each line into buckets, keeping their order within a bucket.

        cursors = starts.copy()
        for line, i in items.shape:
            result[line, cursors[line, bucket(line, i)]] = items[line, i]
            cursors[line, bucket(line, i)] += 1

    The tensors of `items` have one shape, and move together. Places that nothing reaches hold 0.
    """
    results = [Output(f"{name}.{n}", x.buffer.shape, x.dtype) for n, x in enumerate(items)]
    cursors = Output(f"{name}.cursors", starts.buffer.shape, starts.dtype)
    axes = _axes(results[0])
    index = [Axis(axis) for axis in axes]
    line = tuple(axis.var for axis in axes[:-1])
    cursor = Load(cursors, (*line, as_index(bucket(*index), "a bucket")))
    place = (*line, as_index(Value(cursor), "a cursor"))
    writes = [Write(Load(out, place), x[index].raw) for out, x in zip(results, items, strict=True)]
    writes.append(Write(cursor, (Value(cursor) + 1).raw))

    fills = [_fill(out, None) for out in results]
    fills.append(_fill(cursors, starts))
    definition = Definition("scatter", axes, tuple(writes), tuple(fills))
    claim_requirements([Operation(name, [*results, cursors], checked(definition, name))])
    return [out.tensor for out in results]


def _axes(buffer: Output) -> tuple[Range, ...]:
    return tuple(Range(new_var(f"i{n}"), ZERO, size) for n, size in enumerate(buffer.shape))


def _fill(buffer: Output, source: Tensor | None) -> Fill:
    axes = _axes(buffer)
    index = tuple(axis.var for axis in axes)
    value = const(0, buffer.dtype).raw if source is None else Load(source.buffer, index)
    return Fill(axes, Load(buffer, index), value)
