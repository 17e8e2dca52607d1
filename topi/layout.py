"""Layout strings such as NCHW16c, and moving a tensor from one to another."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tedsl import te
from tedsl.errors import ArgumentError, ShapeError
from tedsl.lang import Tensor, exact_quotient, simplified
from topi.signature import Size, operator


@dataclass(frozen=True)
class Layout:
    """The axes of a tensor, outermost first.

    A capital is a primal axis. A factor and a small letter are the inner block of that primal
    axis, so NCHW16c has shape (N, C/16, H, W, 16). A logical shape or index is a dict by capital.

    >>> layout = Layout("NCHW16c")
    >>> layout.axes, layout.primal, layout.factors
    ('NCHWc', 'NCHW', {'C': 16})
    >>> layout.logical_shape((1, 4, 56, 56, 16))
    {'N': 1, 'C': 64, 'H': 56, 'W': 56}
    """

    name: str
    axes: str = field(init=False, repr=False, compare=False)
    """One letter for each axis of the tensor."""
    factors: dict[str, int] = field(init=False, repr=False, compare=False)
    """The block size of each primal axis that is split."""

    def __post_init__(self) -> None:
        parts = re.findall(r"([0-9]*)([^0-9]?)", self.name)[:-1]
        axes = "".join(letter for _, letter in parts)
        for digits, letter in parts:
            if problem := _problem(digits, letter, axes):
                raise ArgumentError(f"{self.name!r} is not a layout: {problem}")
        factors = {letter.upper(): int(digits) for digits, letter in parts if digits}
        self.__dict__.update(axes=axes, factors=factors)

    @classmethod
    def of(cls, axes: Sequence[str], factors: Mapping[str, int]) -> "Layout":
        """The layout with these letters, whose small ones take their factors from `factors`."""
        return cls("".join(f"{factors[a.upper()]}{a}" if a.islower() else a for a in axes))

    def __str__(self) -> str:
        return self.name

    @property
    def primal(self) -> str:
        """The capitals, in order."""
        return "".join(filter(str.isupper, self.axes))

    def convertible(self, other: "Layout") -> bool:
        """Whether both have the same primal axes."""
        return set(self.primal) == set(other.primal)

    def logical_shape(self, shape: Sequence[Size], name: str = "layout") -> dict[str, Size]:
        """The whole size of each primal axis. Requires that `shape` has this layout."""
        message = f"{name}: shape {tuple(shape)} does not have the layout {self}"
        if len(shape) != len(self.axes):
            raise ShapeError(message)
        sizes = dict(zip(self.axes, shape, strict=True))
        for axis, factor in self.factors.items():
            te.require(sizes[axis.lower()] == factor, message)
        return {a: simplified(sizes[a] * self.factors.get(a, 1)) for a in self.primal}

    def physical_shape(self, sizes: Mapping[str, Size], name: str = "layout") -> tuple[Size, ...]:
        """The shape that holds these logical sizes. Requires that each factor divides its size."""
        shape = dict(sizes)
        for axis, factor in self.factors.items():
            te.require(
                sizes[axis] % factor == 0,
                f"{name}: {self} needs {axis} to be a multiple of {factor}, not {sizes[axis]}",
            )
            shape[axis], shape[axis.lower()] = exact_quotient(sizes[axis], factor), factor
        return tuple(shape[axis] for axis in self.axes)

    def logical_index(self, index: Sequence[Size]) -> dict[str, Size]:
        """The position along each primal axis of the element at `index`."""
        at = dict(zip(self.axes, index, strict=True))
        return {
            a: at[a] * self.factors[a] + at[a.lower()] if a in self.factors else at[a]
            for a in self.primal
        }

    def physical_index(self, index: Mapping[str, Size]) -> tuple[Size, ...]:
        """Where the element with this logical index lies."""
        at = dict(index)
        for axis, factor in self.factors.items():
            at[axis], at[axis.lower()] = index[axis] // factor, index[axis] % factor
        return tuple(at[axis] for axis in self.axes)


def _problem(digits: str, letter: str, axes: str) -> str | None:
    """What is wrong with one axis of a layout string, if anything."""
    if not letter:
        return f"it ends with the factor {digits}"
    if not (letter.isascii() and letter.isalpha()):
        return f"{letter!r} is not a letter or a digit"
    if axes.count(letter) > 1:
        return f"{letter} appears twice"
    if letter.isupper():
        return f"the primal axis {letter} cannot have a factor" if digits else None
    if not 0 < len(digits.lstrip("0")) < 19:
        return f"the block {letter} needs a positive factor of at most 18 digits"
    return None if letter.upper() in axes else f"the block {letter} has no axis {letter.upper()}"


@operator
def layout_transform(data: Tensor, src_layout: str, dst_layout: str) -> Tensor:
    """Move each element to the same logical index in another layout with the same primal axes.

    A layout lists axes, outermost first. A capital is a primal axis, and a factor with a small
    letter is its inner block: "NCHW16c" has shape (N, C/16, H, W, 16). Each factor must divide
    its axis.

    >>> import numpy as np, tedsl, topi
    >>> tedsl.jit(topi.layout_transform)(np.arange(8).reshape(4, 2), "CW", "CW2c").tolist()
    [[[0, 2], [1, 3]], [[4, 6], [5, 7]]]
    """
    source, target = Layout(src_layout), Layout(dst_layout)
    name = f"layout_transform of {data.shape} from {source} to {target}"
    if not source.convertible(target):
        raise ArgumentError(f"{name}: the layouts have different primal axes")
    return te.compute(
        target.physical_shape(source.logical_shape(data.shape, name), name),
        lambda *index: data[source.physical_index(target.logical_index(index))],
        name="layout_transform",
    )
