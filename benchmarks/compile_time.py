"""Cold builds, against those of another checkout, and how they grow with the program.

    git worktree add ../tedsl-0.1 52a2902
    python -m benchmarks.compile_time --against ../tedsl-0.1 [REGEX]    # '.' is every row
    python -m benchmarks.compile_time --growth [--against ../tedsl-0.1] [REGEX]
    python -m benchmarks.compile_time --load

Each build runs in a new process with the cache off, after a small one that does the imports, and
its result is checked. CPU time includes that of the processes that help.
"""

import argparse
import json
import math
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import without_cache

HERE = Path(__file__).parents[1]
_QUICK = "symbolic|shuffles|binary"
# The compiler comes from the checkout, and what it builds from here.
_CHILD = """
import sys
sys.path.insert(0, sys.argv[1])
import schedules, tedsl, topi
del sys.path[0]
from benchmarks.compile_time import measure
measure(sys.argv[2], int(sys.argv[3]))
"""
_LOAD = {
    "tedsl": "import tedsl; tedsl.load(path)(inputs)",
    "ONNX Runtime": "import onnxruntime; onnxruntime.InferenceSession(path).run(None, inputs)",
}


def measure(name: str, size: int) -> None:
    """Print the CPU and wall seconds of a row or, given a size, of a family."""
    import numpy as np

    import tedsl
    from benchmarks.compile_rows import ROWS, dilated
    from tests.scaling.families import FAMILIES

    case = FAMILIES[name][0](size) if size else ROWS[name][0]()
    import islpy  # noqa: F401
    import sympy  # noqa: F401

    tedsl.jit(lambda x: x + 1)(np.ones(1))
    x = tedsl.graph.var("x", (1,))
    tedsl.graph.build(tedsl.graph.Function([x], x + 1))
    tedsl.graph.from_onnx(str(dilated().path))
    cpu, wall = sum(os.times()[:4]), time.perf_counter()
    built = case.build()
    spent = [sum(os.times()[:4]) - cpu, time.perf_counter() - wall]
    case.check(built)
    print(json.dumps(spent))


def seconds(checkout: Path, name: str, size: int, limit: float) -> tuple[float, float]:
    """A build that fails, or outlasts the limit, is reported, and has no figures."""
    command = [sys.executable, "-c", _CHILD, str(checkout), name, str(size)]
    try:
        done = subprocess.run(command, cwd=HERE, timeout=limit, capture_output=True, text=True)
    except subprocess.TimeoutExpired:
        return math.inf, math.inf
    if done.returncode:
        print(f"{name} fails in {checkout}: {done.stderr.strip()[-300:] or done.returncode}")
        return math.nan, math.nan
    cpu, wall = json.loads(done.stdout.splitlines()[-1])
    return max(cpu, 0.01), wall


def compare(pattern: str, against: Path | None, limit: float) -> None:
    from benchmarks.compile_rows import ROWS

    print(f"{'':20}  CPU s  wall s" + "  other CPU s  CPU ratio  wall ratio  aim" * bool(against))
    for name, (_, aim) in ROWS.items():
        if re.search(pattern, name):
            cpu, wall = seconds(HERE, name, 0, limit)
            line = f"{name:20}{cpu:7.2f}{wall:8.2f}"
            if against:
                old_cpu, old_wall = seconds(against, name, 0, limit)
                line += f"{old_cpu:13.2f}{old_cpu / cpu:11.1f}{old_wall / wall:12.1f}{aim:5}"
            print(line, flush=True)


def grow(pattern: str, against: Path | None, limit: float) -> None:
    from tests.scaling.families import FAMILIES

    heading = "   CPU s  tenfold  growth"
    print(f"{'':20} size{heading}" + f"  |{heading}" * bool(against))
    for name, (_, size) in FAMILIES.items():
        if re.search(pattern, name):
            columns = []
            for checkout in filter(None, [HERE, against]):
                small, large = (seconds(checkout, name, n, limit)[0] for n in (size, 10 * size))
                columns.append(f"{small:8.2f}{large:9.2f}{large / small:8.1f}")
            print(f"{name:20}{size:5}{'  |'.join(columns)}", flush=True)


def load(rounds: int = 7) -> None:
    """How soon a new process has run ResNet-50 once, counted from before the import."""
    from benchmarks.compile_rows import ROWS

    model = ROWS["resnet50"][0]()
    model.check(run := model.build())
    best = dict.fromkeys(_LOAD, math.inf)
    with tempfile.TemporaryDirectory() as folder:
        run.save(saved := f"{folder}/resnet50.tedsl")
        for _ in range(rounds):
            for (name, code), path in zip(_LOAD.items(), [saved, model.path], strict=True):
                script = (
                    "import sys, time; from tests.programs.models import image_inputs\n"
                    "path, inputs, start = sys.argv[1], image_inputs(), time.perf_counter()\n"
                    f"{code}; print(time.perf_counter() - start)"
                )
                printed = subprocess.check_output([sys.executable, "-c", script, path], cwd=HERE)
                best[name] = min(best[name], float(printed))
    print(*(f"{name} is ready in {time:.3f} s" for name, time in best.items()), sep="\n")
    print(f"ratio {best['ONNX Runtime'] / best['tedsl']:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default=_QUICK, help="the rows or families to build")
    parser.add_argument("--against", type=Path, help="another checkout")
    parser.add_argument("--growth", action="store_true", help="build at one size, and ten times it")
    parser.add_argument("--load", action="store_true", help="load a saved ResNet-50")
    parser.add_argument("--limit", type=float, default=400, help="seconds; a longer build is inf")
    args = parser.parse_args()
    without_cache()
    if args.load:
        load()
    else:
        against = args.against and args.against.resolve()
        (grow if args.growth else compare)(args.pattern, against, args.limit)


if __name__ == "__main__":
    main()
