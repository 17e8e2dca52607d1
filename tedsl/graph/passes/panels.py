"""Packing a quantised weight as it is stored, so that its product only has to decode it."""

import math

from tedsl import graph
from tedsl.graph.ir.expr import Call, Expr, is_op_call
from tedsl.graph.ir.traverse import rewrite
from tedsl.graph.passes.common import GraphPass, formula, only_moves, pattern
from tedsl.graph.passes.constants import Constants
from tedsl.graph.typing.infer import tensor_type
from topi.layout import Layout
from topi.shapes import replaced


@GraphPass
def pack_before_decoding(function: Expr) -> Expr:
    """Put the codes and scales of a narrow weight in panels, where folding can do it once.

        pack(dequantize(unpack_bits(w), s))     ->      dequantize(unpack_bits(pack(w)), pack(s))

    No value changes. It runs after `alter_op_layout`, which asks for the panels.
    """
    constants = Constants()

    def rule(node: Expr) -> Expr | None:
        width = _panel_width(node)
        if width is None or not constants.is_decoded(weight := node.children[0]):
            return None
        return _Packer(constants, width).packed(weight, 0)

    return rewrite(function, rule)


def _panel_width(node: Expr) -> int | None:
    """If a call splits the first axis of its operand and moves the inner part last, its size."""
    if is_op_call(node, "nn.contrib_dense_weight_pack") and node.attrs["depth"] == 1:
        return int(node.attrs["block"])
    if not is_op_call(node, "layout_transform"):
        return None
    source, target = Layout(node.attrs["src_layout"]), Layout(node.attrs["dst_layout"])
    is_panels = not source.factors and target.axes == source.axes + source.axes[:1].lower()
    return target.factors[source.axes[0]] if is_panels else None


def _shape(value: Expr) -> tuple[int, ...]:
    return tensor_type(value).shape


def _without(shape: tuple[int, ...], axis: int) -> tuple[int, ...]:
    return shape[:axis] + shape[axis + 1 :]


class _Packer:
    """Each method gives a value in panels along `axis`: (panels, *its other axes, width)."""

    def __init__(self, constants: Constants, width: int) -> None:
        self.constants, self.width = constants, width

    def packed(self, value: Expr, axis: int) -> Expr:
        if not self.constants.is_decoded(value):
            return self._moved(value, axis)
        assert is_op_call(value)
        source: Expr = value
        while only_moves(source):
            source = source.args[0]
        if is_op_call(source, "nn.unpack_bits"):
            return self._bits(value, source, axis)
        if is_op_call(value, "nn.dequantize"):
            return self._dequantized(value, axis)
        if only_moves(value):
            return self._before_move(value, axis)
        if formula(value) is None:
            return self._moved(value, axis)
        return value.with_children([self._broadcast(x, _shape(value), axis) for x in value.args])

    def _moved(self, value: Expr, axis: int) -> Expr:
        others = _without(tuple(range(len(shape := _shape(value)))), axis)
        value = graph.transpose(value, (axis, *others)) if axis else value
        rows = graph.reshape(value, (shape[axis], -1))
        panels = graph.nn.contrib_dense_weight_pack(rows, self.width)
        return self._reshaped(panels, shape, axis)

    def _reshaped(self, panels: Expr, shape: tuple[int, ...], axis: int) -> Expr:
        wanted = (_shape(panels)[0], *_without(shape, axis), self.width)
        return panels if _shape(panels) == wanted else graph.reshape(panels, wanted)

    def _bits(self, value: Expr, unpacking: Call, axis: int) -> Expr:
        """The fields of a byte become neighbours along the sum, so that each lane has its own."""
        codes, bits = self._moved(value, axis), unpacking.attrs["bits"]
        stored = graph.nn.pack_bits(codes, bits, axis=1)
        return graph.nn.unpack_bits(stored, bits, _shape(codes)[1], unpacking.attrs["signed"], 1)

    def _before_move(self, move: Call, axis: int) -> Expr:
        shape, source = _shape(move), move.args[0]
        given = _shape(source)
        if pattern(move).view and math.prod(given) == math.prod(shape):
            for at, size in enumerate(given):
                if (math.prod(given[:at]), size) == (math.prod(shape[:axis]), shape[axis]):
                    return self._reshaped(self.packed(source, at), shape, axis)
        elif is_op_call(move, "transpose") and len(shape) == 2:
            return self.packed(source, 1 - axis)
        return self._moved(move, axis)

    def _broadcast(self, operand: Expr, shape: tuple[int, ...], axis: int) -> Expr:
        if not (own := _shape(operand)):
            return operand
        full = (1,) * (len(shape) - len(own)) + own
        operand = operand if full == own else graph.reshape(operand, full)
        if full[axis] != shape[axis]:
            operand = graph.broadcast_to(operand, replaced(full, axis, shape[axis]))
        return self.packed(operand, axis)

    def _dequantized(self, call: Call, axis: int) -> Expr:
        (codes, *parameters), shape = call.args, _shape(call)
        along, block = call.attrs["axis"] % len(shape), call.attrs["block_size"]
        varying = [x for x in parameters if math.prod(_shape(x)) > 1]
        laid_out = {x: x for x in varying}
        if varying and along == axis:
            if block:
                return self._moved(call, axis)
            # A scale for each unit is one for a block as long as another axis.
            vector = replaced((1,) * len(shape), axis, shape[axis])
            along, block = int(not axis), shape[not axis]
            blocks = replaced(shape, along, 1)
            laid_out = {x: graph.broadcast_to(graph.reshape(x, vector), blocks) for x in varying}
        packed = [
            self.packed(laid_out[x], axis) if block and x in varying else x for x in parameters
        ]
        attrs = {**call.attrs, "axis": along + (along < axis), "block_size": block}
        return Call(call.op, [self.packed(codes, axis), *packed], attrs)
