"""A float that four bits decide, such as a quantised weight, as one permute of a table."""

from typing import NamedTuple

from tedsl.arith import simplify
from tedsl.codegen.llvm.conversions import IN_REGISTER
from tedsl.codegen.llvm.shuffles import from_several
from tedsl.ir import Binary, Cast, Const, Expr, Node, dtypes, replace_nodes
from tedsl.llvm.builder import Builder
from tedsl.llvm.values import I32, Value, const_vector

LANES = 16


class Nibble(NamedTuple):
    """`table[source >> shift & 15]`."""

    source: Expr
    shift: int
    table: list[float]


def nibble_of(node: Node) -> Nibble | None:
    """For casts, sums and products with constants, around `x & 15` or `x >> n & 15`."""
    if not isinstance(node, Binary | Cast) or node.dtype != "float32":
        return None
    part: Expr = node
    while True:
        match part:
            case Binary("and", source, Const(15)):
                break
            case Cast(inner) | Binary("add" | "sub" | "mul", inner, Const()):
                part = inner
            case _:
                return None
    codes = (Const(n, part.dtype) for n in range(LANES))
    values: list[Expr] = [simplify(replace_nodes(node, {part: code})) for code in codes]
    table = [float(value.value) for value in values if isinstance(value, Const)]
    match source:
        case Binary("shr", whole, Const(shift)) if 0 <= shift <= _spare_bits(whole):
            found = Nibble(whole, int(shift), table)
        case _:
            found = Nibble(source, 0, table)
    return found if len(table) == LANES else None


def _spare_bits(value: Expr) -> int:
    return 8 * min(dtypes.itemsize(value.dtype), 4) - 4


def looked_up(b: Builder, permute: str, nibble: Nibble, source: Value) -> Value:
    """`permute` takes a table and a vector of indices, and looks only at their low four bits."""
    table = const_vector(IN_REGISTER["float32"], nibble.table)
    indices = b.op("lshr", b.resize(source, I32, signed=False), nibble.shift)
    starts = range(0, source.type.lanes, LANES)
    parts = [
        b.call(permute, table.type, table, b.shuffle(indices, range(n, n + LANES))) for n in starts
    ]
    return from_several(b, parts, range(source.type.lanes)) if parts[1:] else parts[0]
