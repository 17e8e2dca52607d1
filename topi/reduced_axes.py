"""What all reductions share: which axes go, and the stage that reduces them."""

from collections.abc import Callable

from tedsl import te
from tedsl.errors import ArgumentError
from tedsl.lang import Axis, Tensor, Value
from topi.axes import DynamicAxes, listed_axes_apart
from topi.reshaping import squeeze
from topi.shapes import accumulator, normalize_axes, product


class ReducedAxes:
    """The axes of a tensor that are reduced, and the stages that reduce them."""

    def __init__(
        self, data: Tensor, axis: DynamicAxes, keepdims: bool, exclude: bool = False
    ) -> None:
        self.squeezed: Tensor | None = None
        if isinstance(axis, Tensor):
            if exclude:
                raise ArgumentError("exclude needs a list of axes, not a tensor")
            self.squeezed = None if keepdims else axis
            data = listed_axes_apart(data, axis)
            axis, keepdims = range(1, data.ndim, 2), False
        listed = normalize_axes(axis, data.ndim)
        inverted = bool(exclude) and axis is not None
        self.data, self.keepdims = data, keepdims
        self.axes = [n for n in range(data.ndim) if (n in listed) != inverted]
        self.sizes = [data.shape[n] for n in self.axes]
        self.count = product(self.sizes)

    def stage(self, reducer: Callable[..., Value], term: Callable[..., Value], name: str) -> Tensor:
        """Reduce `term(element, index of the result)`."""
        data = self.data
        # With no axis to reduce, one of a single step still gives the reducer's kind of result.
        ks = [te.reduce_axis((0, size), f"k{n}") for n, size in enumerate(self.sizes or [1])]
        reduced = dict(zip(self.axes, ks, strict=False))
        kept = [n for n in range(data.ndim) if self.keepdims or n not in reduced]

        def element(*index: Axis) -> Value:
            at = dict(zip(kept, index, strict=True)) | reduced
            return reducer(term(data[[at[n] for n in range(data.ndim)]], index), axis=ks)

        result = te.compute([1 if n in reduced else data.shape[n] for n in kept], element, name)
        return result if self.squeezed is None else squeeze(result, self.squeezed)

    def accumulated(self, reducer: Callable[..., Value], dtype: str, name: str) -> Tensor:
        """Reduce the elements in `dtype`, or in float32 for float16."""
        return self.stage(reducer, lambda x, _: x.astype(accumulator(dtype)), name)

    def require_elements(self, name: str) -> None:
        for size in self.sizes:
            te.require(size > 0, f"{name}: cannot reduce an empty axis of {self.data.shape}")

    def best(self, reducer: Callable[..., Value], name: str) -> Tensor:
        """Reduce by something that has no answer for no elements."""
        self.require_elements(name)
        return self.stage(reducer, lambda x, _: x, name)
