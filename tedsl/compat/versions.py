"""Calls that mean different things in early and in later versions of TVM, told apart."""

import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from typing import Any

from tedsl.errors import ArgumentError, DTypeError
from topi.layout import Layout

_OPERANDS = (
    {"a", "A", "x", "data", "input", "Input", "ary", "a_tuple", "lhs", "tensor_a", "array"},
    {"b", "B", "y", "rhs", "tensor_b", "kernel", "weight", "filter", "Filter"},
)
_LABELS = ("name", "tag")


def under_any_names(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    """The function, which also takes its first two operands by any name that TVM has for them."""
    form = signature(function)
    places = [p.name for p in form.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]
    spellings = {x: own for own, xs in zip(places, _OPERANDS, strict=False) for x in xs}

    @wraps(function)
    def call(*args: Any, **named: Any) -> Any:
        own = {
            key if key in form.parameters else spellings.get(key, key): value
            for key, value in named.items()
            if key in form.parameters or key not in _LABELS
        }
        try:
            bound = form.bind(*args, **own)
        except TypeError as error:
            raise DTypeError(f"{name}: {error}") from None
        return function(*bound.args, **bound.kwargs)

    call.__name__ = name.rpartition(".")[2]
    return call


def pool_options(name: str, given: Sequence[Any], named: dict[str, Any]) -> dict[str, Any]:
    """A pool's arguments after `strides`, by name. Later versions put `dilation` first."""
    early = ["padding", "layout", "ceil_mode", "count_include_pad"]
    later = ["dilation", "padding", "layout", "out_layout", "ceil_mode", "count_include_pad"]
    if len(given) == 1 and not {"padding", "dilation"} & named.keys():
        if 0 not in (given[0] if isinstance(given[0], Sequence) else given):  # No dilation is 0.
            raise DTypeError(
                f"{name}: versions of TVM differ after the first 3 arguments, "
                "so give the others by name"
            )
    is_early = isinstance(given[1], str) if len(given) > 1 else "padding" not in named
    return dict(zip(early if is_early else later, given, strict=False), **named)


def transposed_kernel_layout(
    name: str, layout: str, shape: Sequence[Any] | None, inputs: Any, outputs: Any, groups: Any
) -> str:
    """The layout of a transposed convolution's weight, with I for the data's channels.

    Up to 0.8, O stood for those. The weight's `shape` decides, where it fits one meaning only.
    `inputs` and `outputs` are the numbers of channels. Any of the three may be None.
    """
    early = layout.translate(str.maketrans("IOio", "OIoi"))

    def fits(meaning: str) -> bool:
        sizes = Layout(meaning).logical_shape(shape or (), "weight")
        wanted = {"I": inputs, "O": outputs and outputs // groups}
        return all(not isinstance(n, int) or n == sizes[axis] for axis, n in wanted.items())

    if layout.startswith("IO"):  # Only later versions say this.
        return layout
    fitting = [each for each in (layout, early) if shape is None or fits(each)] or [layout]
    if len(fitting) == 1 and outputs is not None:
        return fitting[0]
    if len(fitting) == 2 and layout.startswith("OI"):
        raise ArgumentError(
            f'{name}: versions of TVM differ on kernel_layout="{layout}"; put the input '
            f'channels first in the weight, and say "{early}"'
        )
    warnings.warn(
        f'{name}: in kernel_layout="{layout}", the input channels are I from TVM 0.9 on, and O in '
        f'earlier versions, for which later ones say "{early}". Here they are '
        f"{'I' if fitting[0] == layout else 'O'}",
        stacklevel=4,
    )
    return fitting[0]


def take_mode(batch_dims: int | str, mode: str) -> Any:
    """Early versions have `mode` in the place of `batch_dims`."""
    if batch_dims and not isinstance(batch_dims, str):
        raise ArgumentError("take: batch_dims is not supported; use gather_nd or gather")
    mode = batch_dims or mode
    return "clip" if mode == "fast" else mode


def is_early_resize(args: Sequence[Any], named: dict[str, Any]) -> bool:
    """Whether what follows `size` in a call of `resize3d` suits 0.7, which is also our form."""
    if args:
        return isinstance(args[0], str)
    early = {"layout", "method", "coordinate_transformation_mode", "out_dtype"}
    return named.keys() <= early and named.get("method") not in ("linear", "cubic")


def slice_options(axes: Any, slice_mode: Any) -> tuple[Any, Any]:
    """Our `slice_mode` and `axes`. Early versions have the first in the place of the second."""
    return (axes, None) if isinstance(axes, str) else (slice_mode, axes)
