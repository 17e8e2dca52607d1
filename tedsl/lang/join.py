"""Joining tensors by copying one after another, which needs no choice for each element."""

from collections.abc import Sequence

from tedsl.ir import ZERO, Load, Range, new_var
from tedsl.lang.compute import checked
from tedsl.lang.definition import Definition, Fill, Write
from tedsl.lang.requirements import claim_requirements
from tedsl.lang.sizes import as_size
from tedsl.lang.tensor import Operation, Output, Tensor
from tedsl.lang.value import Axis, Value, as_index


def join(
    shape: Sequence[int | Value],
    dtype: str,
    pieces: Sequence[Tensor],
    axis: int,
    starts: Sequence[int | Value],
    name: str,
) -> Tensor:
    """The tensor that has each piece at its start along `axis`. The pieces must cover it."""
    result = Output(name, tuple(map(as_size, shape)), dtype)

    def copy(piece: Tensor, start: int | Value) -> Fill:
        sizes = (*result.shape[:axis], piece.buffer.shape[axis], *result.shape[axis + 1 :])
        axes = tuple(Range(new_var(f"i{n}"), ZERO, size) for n, size in enumerate(sizes))
        index = list(map(Axis, axes))
        place = [at + start if n == axis else at for n, at in enumerate(index)]
        target = Load(result, tuple(as_index(at, "an index") for at in place))
        return Fill(axes, target, piece[index].astype(dtype).raw)

    *fills, last = map(copy, pieces, starts)
    definition = Definition("scatter", last.axes, (Write(last.target, last.value),), tuple(fills))
    claim_requirements([Operation(name, [result], checked(definition, name))])
    return result.tensor
