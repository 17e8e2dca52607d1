"""Where a value's dtype in the graph is not the whole story.

float16 and bfloat16 keep float32 between nodes, as in ONNX Runtime. A node computes in float32, and
its result is a cast of that to the narrow dtype. The next node looks through the cast, so that only
a Cast node, an output or control flow rounds.

Integers of 4 and 2 bits are int8 or uint8 in the graph, and their width is noted here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from onnx.defs import OpSchema

from tedsl import graph
from tedsl.frontend.onnx.schemas import formals
from tedsl.frontend.onnx.values import MOST_ENTRIES, cast, dtype_of, is_tensor
from tedsl.graph.ir.expr import Constant, Expr
from tedsl.ir import dtypes

# Their results depend on an input's dtype itself, or on none of its values.
_SEE_THE_DTYPE = {"DequantizeLinear", "EyeLike", "Shape", "Size"}
# They lose nothing in any dtype, so tables and caches stay narrow.
_MOVE_ELEMENTS = {
    *("Compress", "Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "GatherElements"),
    *("GatherND", "Identity", "Pad", "Reshape", "ReverseSequence", "Slice", "SpaceToDepth"),
    *("Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Trilu", "Unsqueeze"),
}


def _is_narrow(x: Any) -> bool:
    return is_tensor(x) and dtypes.is_narrow_float(dtype_of(x))


def _is_small_constant(x: Any) -> bool:
    return isinstance(x, Constant) and x.data.size <= MOST_ENTRIES


@dataclass
class Precision:
    unrounded: dict[Expr, Expr] = field(default_factory=dict)
    """For a narrow value that a node computed, the float32 one that it rounds."""
    bits: dict[Expr, int] = field(default_factory=dict)
    """The width of each integer tensor that has fewer bits than its dtype."""

    def wide(self, x: Any) -> Any:
        """A narrow float in float32, with the digits that it has kept. Anything else as it is."""
        if not _is_narrow(x):
            return x
        if x in self.unrounded:
            return self.unrounded[x]
        dtype = dtypes.computed_in(dtype_of(x))
        # Converters look for constants, but a large weight must stay narrow in memory.
        return graph.const(x.data.astype(dtype)) if _is_small_constant(x) else cast(x, dtype)

    def rounded(self, wide: Expr, dtype: str) -> Expr:
        """A result in its dtype. If that is narrow, later nodes still get all its digits."""
        result = cast(wide, dtype)
        if result is not wide and dtypes.is_narrow_float(dtype):
            self.unrounded[result] = wide
        return result

    def noted(self, x: Expr, bits: int | None) -> Expr:
        if bits:
            self.bits[x] = bits
        return x

    def convert(
        self, schema: OpSchema, inputs: Sequence[Any], converter: Callable[..., list[Any]]
    ) -> list[Any]:
        """The results of a node, which is given its narrow floats in float32."""
        if schema.name in _MOVE_ELEMENTS and (bits := self.bits.get(inputs[0])):
            return [self.noted(result, bits) for result in converter(*inputs)]
        pairs = zip(inputs, formals(schema.inputs, len(inputs)), strict=True)
        narrow = {formal.type_str: dtype_of(x) for x, formal in pairs if _is_narrow(x)}
        if not narrow or schema.name in _SEE_THE_DTYPE or self._moves_as_it_is(schema, inputs):
            return converter(*inputs)
        results = converter(*map(self.wide, inputs))
        return [
            self.rounded(y, narrow[formal.type_str]) if formal.type_str in narrow else y
            for y, formal in zip(results, formals(schema.outputs, len(results)), strict=True)
        ]

    def convert_like_first(
        self, inputs: Sequence[Any], converter: Callable[..., list[Any]]
    ) -> list[Any]:
        """`convert` for a node with no schema, whose floats have the dtype of its first input."""
        if not inputs or not _is_narrow(inputs[0]):
            return converter(*inputs)
        results, dtype = converter(*map(self.wide, inputs)), dtype_of(inputs[0])
        return [self.rounded(y, dtype) if dtypes.is_float(dtype_of(y)) else y for y in results]

    def _moves_as_it_is(self, schema: OpSchema, inputs: Sequence[Any]) -> bool:
        large = [x for x in inputs if _is_narrow(x) and not _is_small_constant(x)]
        computed = bool(large) and all(x in self.unrounded for x in large)
        return schema.name in _MOVE_ELEMENTS and not computed

    def with_constants_matched(self, schema: OpSchema, inputs: Sequence[Any]) -> list[Any]:
        """The inputs, with each float32 constant in the float dtype of the input beside it.

        Some bodies in the standard have float32 constants, whatever dtype they are called with.
        """
        pairs = list(zip(inputs, formals(schema.inputs, len(inputs)), strict=True))
        floats = [
            (x, f.type_str) for x, f in pairs if is_tensor(x) and dtypes.is_float(dtype_of(x))
        ]
        wanted = {name: dtype_of(x) for x, name in floats if dtype_of(x) != "float32"}
        return [
            self.rounded(x, wanted[formal.type_str])
            if isinstance(x, Constant) and dtype_of(x) == "float32" and formal.type_str in wanted
            else x
            for x, formal in pairs
        ]
