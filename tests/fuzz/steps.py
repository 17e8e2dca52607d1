"""Random steps of every primitive. A step is a function, so that it can be tried on a copy too."""

from tedsl.analysis.dot_products import summed_factors
from tedsl.ir import Reduction, find
from tedsl.schedule.streaming import can_stream
from tests.fuzz import intrinsics

FACTORS = [1, 2, 2, 3, 3, 4, 4, 5, 8, 16]
ON_LOOPS = [
    *["split", "split", "split", "reorder", "reorder", "fuse", "fuse", "tile", "skew"],
    *["unroll", "vectorize", "vectorize", "vectorize", "parallel", "parallel", "prefetch"],
    *["compute_with", "compute_with", "sum_in_blocks", "peel", "tensorize"],
]
ON_SCRATCH = [
    *["compute_at"] * 10,
    *["store_at", "store_at", "store_root", "store_root", "compute_inline", "compute_inline"],
    *["compute_root", "reorder_storage", "storage_align", "block_storage"],
]
ON_NESTED = ["extract_reductions", "extract_inner_reductions", "merge_reductions"]
ON_SCHEDULE = [
    "cache_read",
    "cache_write",
    "rfactor",
    "rfactor",
    "precompute",
    "stream",
    *ON_NESTED,
]
ON_SCHEDULE += ["offset_factor"]
PRIMITIVES = {*ON_LOOPS, *ON_SCRATCH, *ON_SCHEDULE}


def random_step(rng, s):
    """`(primitive, stage, function of a schedule)`, or None if the dice named nothing."""
    stage = rng.choice(s.stages)
    name = rng.choice(ON_LOOPS + ON_SCHEDULE + ON_SCRATCH * (stage._op not in s.outputs))
    nested = [x for x in s.stages if len(find(Reduction, x.op.definition)) > 1]
    if nested and rng.random() < 0.2:
        stage, name = rng.choice(nested), rng.choice(ON_NESTED)
    if any(map(summed_factors, find(Reduction, stage.op.definition))) and rng.random() < 0.15:
        name = "offset_factor"
    chained = [x for x in s.stages if can_stream(s._state, x._stage)]
    if chained and rng.random() < 0.5:
        stage, name = chained[-1], rng.choice(["stream", "split"])
    arguments = _arguments(rng, s, stage, name)
    if arguments is None:
        return None
    tensor = stage.op.output(0)

    def take(t):
        return getattr(t if name in ON_SCHEDULE else t[tensor], name)(*arguments)

    take.arguments = arguments
    return name, tensor, take


def _arguments(rng, s, stage, name):
    loops, op = stage.loops, stage.op
    if not stage._stage.reduce and rng.random() < 0.7:
        loops = (*loops, *op.reduce_axis)  # Those of a recurrence, which are no loops until named.
    some = rng.sample(loops, len(loops))
    match name:
        case "split" if loops:
            factor = rng.choice(FACTORS)
            if rng.random() < 0.1 and op.output(0).shape:
                return some[0], rng.choice(op.output(0).shape)
            return (some[0], factor) if rng.random() < 0.8 else (some[0], None, factor)
        case "fuse":
            start = rng.randrange(max(len(loops) - 1, 1))
            return loops[start : start + rng.choice([0, 2, 2, 2, 2, 2, 2, 3])]
        case "reorder" if len(loops) > 1:
            return some[: rng.randint(2, len(loops))]
        case "tile" if len(loops) > 1:
            return (*some[:2], rng.choice(FACTORS), rng.choice(FACTORS))
        case "skew" if len(loops) > 1:
            return (*some[:2], rng.choice([1, 1, 2, -1, 0]))
        case "vectorize" if loops:
            return rng.choice([some[0], loops[-1]]), rng.choice([None, None, None, 2, 4])
        case "compute_with":
            others = [x for x in s.stages if x._op is not stage._op and x.loops and loops]
            other = rng.choice(others) if others else None
            return other and (other, rng.choice(other.loops[: len(loops)]))
        case "tensorize" if loops:
            inner = loops[-rng.choice([1, 1, 2]) :]
            code = intrinsics.for_loops(stage, inner)
            return code and (inner[0], code)
        case "sum_in_blocks":
            return (rng.choice([1, 2, 3, 4]),)
        case "peel" if op.reduce_axis and op.definition.kind == "recurrence":
            return op.reduce_axis[0], rng.choice(FACTORS)
        case "stream" if stage._stage.reduce:
            return op.output(0), next(x for x in loops if x.span.var in stage._stage.reducing)
        case "unroll" | "parallel" if loops:
            return some[:1]
        case "prefetch" if loops and op.input_tensors:
            return rng.choice(op.input_tensors), some[0], rng.randrange(3)
        case "compute_at" | "store_at":
            parent = _parent(rng, s, stage) if rng.random() < 0.95 else rng.choice(s.stages)
            return (parent, rng.choice(parent.loops)) if parent.loops else None
        case "compute_inline" | "compute_root" | "store_root":
            return ()
        case "reorder_storage":
            return rng.sample(op.axis, len(op.axis))
        case "storage_align" if op.axis:
            return rng.choice(op.axis), rng.choice([2, 4, 8]), rng.randrange(3)
        case "block_storage" if op.axis:
            return rng.choice(op.axis), rng.choice([2, 3, 4])
        case "cache_read" if op.input_tensors:
            source = rng.choice(op.input_tensors)
            others = [x for x in s.stages if source.buffer in x.op.inputs and rng.random() < 0.4]
            return source, "local", [x.op.output(0) for x in (stage, *others)]
        case "cache_write":
            return op.output(0), "local"
        case "rfactor" if op.definition.kind == "scatter" and loops:
            return op.output(0), some[0], rng.randint(0, op.output(0).ndim)
        case "rfactor" if stage._stage.reduce:
            reducing = [x for x in some if x.span.var in stage._stage.reducing]
            return (op.output(0), reducing[0], rng.randint(0, len(op.axis))) if reducing else None
        case "offset_factor" if op.reduce_axis:
            return op.output(0), rng.randrange(2), rng.choice([128, -3])
        case "extract_reductions":
            return op.output(0), rng.random() < 0.5
        case "extract_inner_reductions" | "merge_reductions" if op.reduce_axis:
            return (op.output(0),)
        case "precompute" if op.input_tensors:
            return (
                op.output(0),
                rng.choice(op.input_tensors),
                rng.choice([0, 0, 0, 1]),
                "global",
                rng.random() < 0.5,
                rng.random() < 0.4,
            )
    return None


def _parent(rng, s, stage):
    """Mostly a reader, or a reader of a reader."""
    parent = stage
    while parent is stage or parent._stage.inlined or rng.random() < 0.25:
        readers = [x for x in s.stages if set(parent.op.buffers) & set(x.op.inputs)]
        later = [x for x in readers if x._op is not parent._op and x._stage.scan is not parent._op]
        if not later:
            break
        parent = rng.choice(later)
    return parent
