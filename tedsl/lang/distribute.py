"""The step of a counting sort, which a scatter cannot do: where it writes depends on its writes."""

from collections.abc import Callable, Sequence

from tedsl.ir import TRUE, ZERO, Expr, Load, Range, new_var
from tedsl.lang.compute import checked
from tedsl.lang.definition import Definition, Fill, Write
from tedsl.lang.requirements import claim_requirements
from tedsl.lang.sizes import as_size
from tedsl.lang.tensor import Operation, Output, Tensor
from tedsl.lang.value import Axis, Value, as_index, const


def distribute(
    shape: Sequence[int | Value],
    items: Sequence[Callable[..., Value]],
    bucket: Callable[..., Value],
    starts: Tensor,
    name: str,
    when: Callable[..., Value] | None = None,
) -> list[Tensor]:
    """Move the items of each line of `shape` into buckets, keeping their order within a bucket.

        cursors = starts.copy()
        for line, i in shape:
            if when(line, i):
                results[line, cursors[line, bucket(line, i)]] = items(line, i)
                cursors[line, bucket(line, i)] += 1

    It gives a result for each of the items, with -1 where nothing came, and then the cursors.
    """
    sizes = tuple(map(as_size, shape))
    axes = _axes(sizes)
    index = [Axis(axis) for axis in axes]
    values, goes = [item(*index) for item in items], TRUE if when is None else when(*index).raw
    results = [Output(f"{name}.{n}", sizes, x.dtype) for n, x in enumerate(values)]
    cursors = Output(f"{name}.cursors", starts.buffer.shape, starts.dtype)
    line = tuple(axis.var for axis in axes[:-1])
    cursor = Load(cursors, (*line, as_index(bucket(*index), "a bucket")))
    place = (*line, as_index(Value(cursor), "a cursor"))
    writes = [Write(Load(out, place), x.raw, goes) for out, x in zip(results, values, strict=True)]
    writes.append(Write(cursor, (Value(cursor) + 1).raw, goes))

    fills = [_fill(out, None) for out in results]
    fills.append(_fill(cursors, starts))
    definition = Definition("scatter", axes, tuple(writes), tuple(fills))
    claim_requirements([Operation(name, [*results, cursors], checked(definition, name))])
    return [out.tensor for out in (*results, cursors)]


def _axes(shape: Sequence[Expr]) -> tuple[Range, ...]:
    return tuple(Range(new_var(f"i{n}"), ZERO, size) for n, size in enumerate(shape))


def _fill(buffer: Output, source: Tensor | None) -> Fill:
    axes = _axes(buffer.shape)
    index = tuple(axis.var for axis in axes)
    value = const(-1).astype(buffer.dtype).raw if source is None else Load(source.buffer, index)
    return Fill(axes, Load(buffer, index), value)
