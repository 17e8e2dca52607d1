"""What instructions and caches cost, in cycles. The figures are for ranking, not predicting."""

from dataclasses import dataclass

from tedsl.ir import dtypes

# For one register: the cycles from one start to the next, and from a start to its result.
_SIMPLE = (0.33, 1.0)
_INTEGER = {
    "mul": (0.5, 4.0),
    "select": (0.5, 1.0),
    "cast": (0.5, 3.0),
    **dict.fromkeys(("floordiv", "mod", "truncdiv", "truncmod", "pow"), (3.0, 12.0)),
    **dict.fromkeys(("bit_length", "popcount"), (2.0, 6.0)),
}
_FLOAT = {
    **dict.fromkeys(("add", "sub", "mul", "floor", "ceil", "trunc", "round"), (0.5, 4.0)),
    **dict.fromkeys(("neg", "abs", "copysign"), _SIMPLE),
    "compare": (0.5, 2.0),
    "select": (0.5, 2.0),
    "cast": (1.0, 4.0),
    # Three instructions, since NaN must win.
    **dict.fromkeys(("min", "max"), (1.25, 4.0)),
    "div": (4.0, 12.0),
    "sqrt": (5.0, 15.0),
    "rsqrt": (9.0, 27.0),
    "pow": (25.0, 100.0),
}
_FUNCTION = (9.0, 50.0)


@dataclass(frozen=True)
class Costs:
    """The defaults are those of a core with two vector units and two load ports."""

    load: float = 0.5
    store: float = 1.0
    shuffle: float = 0.75
    dot_instruction: float = 0.4
    gathered_lane: float = 1.25
    shuffled_stride: int = 8
    """Up to this stride, whole vectors and shuffles beat moving lane by lane."""
    forwarding: float = 5.0
    """From a store to the load that reads it back."""
    lookahead: float = 40.0
    """How much later work a core overlaps with a chain of dependent steps."""
    line: tuple[float, float, float] = (2.5, 2.5, 6.0)
    """To move a cache line from L2 to L1, from L3 to L2, and from memory to L3."""
    jump: tuple[float, float, float] = (4.0, 8.0, 20.0)
    """For each of those levels, to start a run of lines that no prefetcher saw coming."""

    def throughput(self, operation: str, dtype: str) -> float:
        return _timing(operation, dtype)[0]

    def latency(self, operation: str, dtype: str) -> float:
        return self.forwarding if operation == "load" else _timing(operation, dtype)[1]


def _timing(operation: str, dtype: str) -> tuple[float, float]:
    if not dtypes.is_float(dtype):
        throughput, latency = _INTEGER.get(operation, _SIMPLE)
    else:
        throughput, latency = _FLOAT.get(operation, _FUNCTION)
    # Twice the digits take more terms, or more steps of a division.
    longer = 1.6 if dtypes.itemsize(dtype) == 8 and throughput > 2 else 1.0
    return throughput * longer, latency * longer
