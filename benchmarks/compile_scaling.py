"""How the time to compile grows with the size of a computation. It should double as that does."""

import time
from itertools import pairwise

import tedsl
from benchmarks import without_cache
from tedsl import te


def long_sum(terms, dtype):
    x = te.placeholder((terms + 8,), dtype, name="x")
    y = te.compute((8,), lambda i: sum(x[i + n] * (n % 7 + 2) for n in range(terms)), name="y")
    return te.create_schedule(y), [x, y]


def pipeline(length, placement):
    stages = [te.placeholder((te.var("n"), 16), "int32", name="x")]
    for n in range(length):
        stages.append(_next_stage(stages[-1], n))
    s = te.create_schedule(stages[-1])
    for producer, consumer in reversed(list(pairwise(stages[1:]))):
        if placement == "inlined":
            s[producer].compute_inline()
        elif placement == "compute_at":
            s[producer].compute_at(s[consumer], consumer.op.axis[0])
    return s, [stages[0], stages[-1]]


def _next_stage(x, n):
    return te.compute(x.shape, lambda i, j: x[i, j] * 3 + (x[i, j] >> 2) + n, name=f"stage{n}")


def reshapes(count):
    shapes = [(6, 20), (8, 15), (2, 3, 20), (120,), (5, 24), (10, 4, 3)]
    stages = [te.placeholder((12, 10), "int32", name="x")]
    for n in range(count):
        stages.append(_reshaped(stages[-1], shapes[n % len(shapes)]))
    s = te.create_schedule(stages[-1])
    for stage in stages[1:-1]:
        s[stage].compute_inline()
    return s, [stages[0], stages[-1]]


def _reshaped(x, shape):
    def element(*index):
        flat, source = 0, []
        for position, size in zip(index, shape, strict=True):
            flat = flat * size + position
        for size in reversed(x.shape):
            flat, source = flat // size, [flat % size, *source]
        return x[tuple(source)]

    return te.compute(shape, element, name="reshaped")


CASES = {
    "float32 terms": (5000, lambda size: long_sum(size, "float32")),
    "int64 terms": (5000, lambda size: long_sum(size, "int64")),
    "stages at the root": (200, lambda size: pipeline(size, "root")),
    "inlined stages": (200, lambda size: pipeline(size, "inlined")),
    "nested stages": (200, lambda size: pipeline(size, "compute_at")),
    "reshapes": (30, reshapes),
}


def main():
    print(f"{'seconds to':>25}  define   lower   build")
    for name, (largest, make) in CASES.items():
        for size in (largest // 4, largest // 2, largest):
            start = time.perf_counter()
            s, args = make(size)
            defined = time.perf_counter()
            tedsl.lower(s, args)
            lowered = time.perf_counter()
            tedsl.build(s, args)
            spans = defined - start, lowered - defined, time.perf_counter() - lowered
            print(f"{size:5} {name:19}", *(f"{span:7.2f}" for span in spans), flush=True)


if __name__ == "__main__":
    without_cache()
    main()
