"""For each ONNX operator, a function from its inputs to its output, or to a list of them.

A function takes the inputs by position, with None for one that is left out, and the attributes by
name, with the defaults of the operator's schema. An attribute that it does not name must have its
default, and one annotated `Literal` one of those values; any other is refused as unsupported. It
may also name `opset`, `outputs` (how many are wanted) and `scope` (to convert subgraphs).

It gets float32 in the place of float16 and bfloat16, unless it names `scope`; see `precision`.
A vendor's operator is listed with its domain, and has no schema but its function's signature.

An operator that is in no `TABLE` is converted through its function body, if the standard gives one.
"""

from collections.abc import Callable
from typing import Any

from tedsl.frontend.onnx.converters import (
    control,
    fusions,
    images,
    indexing,
    layers,
    maths,
    microsoft,
    quantization,
    random,
    recurrent,
    reductions,
    sequences,
    shapes,
    signals,
    windows,
)

_FAMILIES = (
    control,
    fusions,
    images,
    indexing,
    layers,
    maths,
    microsoft,
    quantization,
    random,
    recurrent,
    reductions,
    sequences,
    shapes,
    signals,
    windows,
)

CONVERTERS: dict[str, Callable[..., Any]] = {
    name: converter for family in _FAMILIES for name, converter in family.TABLE.items()
}
