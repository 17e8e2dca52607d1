"""The cost of a warm `tedsl.jit` call on small arrays, beside NumPy's."""

import timeit

import numpy as np

import tedsl
import topi


def main() -> None:
    x, out = np.ones(8, "float32"), np.empty(8, "float32")
    add, total = tedsl.jit(topi.add), tedsl.jit(topi.sum)
    dynamic, kernel = tedsl.jit(topi.add, dynamic=True), add.kernel(x, x)
    calls = {
        "np.add(x, x)": lambda: np.add(x, x),
        "the kernel alone": lambda: kernel(x, x),
        "add(x, x)": lambda: add(x, x),
        "add(x, x), dynamic": lambda: dynamic(x, x),
        "add(x, x, out=out)": lambda: add(x, x, out=out),
        "add(x, 0.5)": lambda: add(x, 0.5),
        "sum(x, axis=[0])": lambda: total(x, axis=[0]),
    }
    for name, call in calls.items():
        call()
        seconds = min(timeit.repeat(call, number=10_000, repeat=5)) / 10_000
        print(f"{name:24}{seconds * 1e6:6.2f} us")


if __name__ == "__main__":
    main()
