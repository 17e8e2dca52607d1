"""What it costs to import, compile and call: `python -m benchmarks.overheads`."""

import statistics
import subprocess
import sys
import time
from functools import partial

import numpy as np

import tedsl
import topi
from benchmarks import without_cache
from benchmarks.by_hand import default_matmul, tuned_matmul
from tedsl import te
from tedsl.tools import timing


def import_seconds(statement: str) -> float:
    code = f"import time; t = time.perf_counter(); {statement}; print(time.perf_counter() - t)"
    runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(5)]
    return statistics.median(map(float, runs))


def main() -> None:
    for statement in ("import numpy", "import tedsl", "from tedsl import te, build"):
        print(f"{statement:52} {import_seconds(statement) * 1e3:7.1f} ms")

    default_matmul(8, 8, 8)
    for name, make in (("the lesson's", tuned_matmul), ("default", default_matmul)):
        for kind in ("static", "symbolic"):
            seconds = []
            for n in range(5):
                sizes = [1024 + 64 * n] * 3 if kind == "static" else [te.var(v) for v in "mnp"]
                start = time.perf_counter()
                make(*sizes)
                seconds.append(time.perf_counter() - start)
            label = f"define, schedule and compile {name} {kind} matmul"
            print(f"{label:52} {statistics.median(seconds) * 1e3:7.1f} ms")

    x, y = te.placeholder((8,)), te.placeholder((8,))
    total = x + y
    kernel, add = tedsl.build(te.create_schedule(total), [x, y, total]), tedsl.jit(topi.add)
    a, b, c = (np.ones(8, "float32") for _ in range(3))
    calls = {
        "np.add(a, b, out=c)": partial(np.add, a, b, c),
        "kernel(a, b, c)": partial(kernel, a, b, c),
        "kernel(a, b)": partial(kernel, a, b),
        "jit(topi.add)(a, b)": partial(add, a, b),
    }
    for label, each in timing.time_calls(calls).items():
        print(f"{label + ' on 8 elements':52} {each * 1e6:7.2f} us")


if __name__ == "__main__":
    without_cache()
    main()
