"""The README's chart, from what `make suite` left in build/: `python -m benchmarks.chart FILE`."""

import json
import statistics
import sys
from pathlib import Path

import numpy as np

from benchmarks.suite import ratio
from tedsl.tools.reports import plotting


def groups(folder: Path) -> dict[str, list[float]]:
    def read(name: str) -> dict:
        return json.loads((folder / f"{name}.json").read_text())

    rows = [row for row in read("suite")["rows"] if row["threads"] == 1]
    kernels = [ratio(row) for row in rows if row["kind"] == "kernel"]
    return {
        "library kernels\nNumPy, PyTorch, ONNX Runtime": kernels,
        "models\nPyTorch, ONNX Runtime": [ratio(row) for row in rows if row["kind"] != "kernel"],
        "first drafts\nNumba, Halide by hand, libraries": list(read("drafts").values()),
        "kernels from six fields\nNumba, libraries": list(read("fields").values()),
        "NumPy programs under jit\nNumPy": list(read("numpy_syntax").values()),
    }


def draw(found: dict[str, list[float]], path: str) -> None:
    with plotting(path, (8, 3.4)) as axes:
        for n, ratios in enumerate(found.values()):
            mean, spread = statistics.geometric_mean(ratios), np.arange(len(ratios)) % 5 / 16 - 0.12
            axes.scatter(ratios, n + spread, 14, color="tab:blue", alpha=0.55, linewidths=0)
            axes.plot([mean, mean], [n - 0.22, n + 0.22], color="black")
            axes.annotate(f"{mean:.2f}", (mean, n - 0.25), ha="center", fontsize=9)
        labels = [f"{len(ratios)} {name}" for name, ratios in found.items()]
        axes.set_yticks(range(len(found)), labels, fontsize=8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.set_ylim(len(found) - 0.5, -0.6)
        axes.axvline(1, color="0.3", linewidth=1)
        axes.set_xlabel("times as fast as the fastest peer, and the geometric mean")


if __name__ == "__main__":
    draw(groups(Path("build")), sys.argv[1])
