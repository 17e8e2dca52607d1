"""The 23 kernels and the models, beside NumPy, PyTorch and ONNX Runtime (tedsl[peers]).

    python -m benchmarks.suite                          everything, on one thread and on all
    python -m benchmarks.suite conv softmax --threads 1 --quick
    python -m benchmarks.suite kernels --random 7       other shapes, drawn at random
    python -m benchmarks.suite models --json out.json --chart out.png
    python -m benchmarks.suite matmul --float64 --peers numpy

Results are checked before they are timed. "ratio" is the fastest library's time over tedsl's, and
"roofline" is tedsl's share of the measured FMA peak, or of the bandwidth for a row of that size.
"""

# ruff: noqa: E402
from benchmarks import without_cache
from tedsl.tools import let_blas_choose

let_blas_choose()

import argparse
import dataclasses
import importlib.metadata
import importlib.util
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import tedsl
from benchmarks.peers import PEERS, Call
from tedsl.cli.suite import SUITE, Row, Workload, command, random_rows, select
from tedsl.target import parse_target
from tedsl.tools import roofline, timing
from tedsl.tools.agreement import require_same
from tedsl.tools.reports import amount, counted, duration, plot_label, plotting

MODELS = ("resnet18", "resnet50", "minilm", "resnet18-symbolic", "minilm-symbolic")
TRIAL = timing.Method(2, 0.002, 0.004)
Result = dict[str, Any]


def checked(work: Workload, call: Call) -> np.ndarray:
    """What a call writes into the output, or if it leaves that alone, what it returns."""
    returned = []
    written = work.result_of(lambda: returned.append(call()))
    return np.asarray(returned[0]) if np.isnan(written).all() else written


def run_kernel(row: Row, args: argparse.Namespace) -> Iterator[Result]:
    work, start = row.workload(), time.perf_counter()
    compiled = work.compiled(args.target)
    compiling = time.perf_counter() - start
    for threads in command.threads_of(args):
        ways = {peer: PEERS[peer](row, work, threads) for peer in args.peers}
        with timing.equal_threads(threads):
            calls = {"tedsl": work.call_of(compiled)}
            for peer, options in ways.items():
                trials = (
                    timing.time_calls(dict(enumerate(options)), TRIAL) if options[1:] else {0: 0}
                )
                calls[peer] = options[min(trials, key=trials.__getitem__)]
            results = {side: checked(work, call) for side, call in calls.items()}
            require_same({"NumPy": work.result_of(work.numpy_call()), **results}, "NumPy")
            seconds = timing.time_calls(calls, command.method_of(args))
            bound = roofline.bound(work.flops, work.bytes, work.dtype)
            yield {
                "name": row.name,
                "kind": "kernel",
                "threads": threads,
                "seconds": seconds,
                "compile_seconds": compiling,
                "flops": work.flops,
                "bytes": work.bytes,
                "limit": bound.limit,
                "roofline": bound.seconds / seconds["tedsl"],
            }
            if args.profile:
                print(tedsl.profile(compiled, *work.arguments), end="\n\n")


def ratio(result: Result) -> float:
    others = [seconds for side, seconds in result["seconds"].items() if side != "tedsl"]
    return min(others) / result["seconds"]["tedsl"] if others else float("nan")


def line(name: str, *cells: str) -> None:
    print(f"{name:<47}" + "".join(f"{cell:>12}" for cell in cells), flush=True)


def show(result: Result, peers: Sequence[str]) -> None:
    seconds = result["seconds"]
    times = [duration(seconds[side]) if side in seconds else "" for side in ["tedsl", *peers]]
    share = f"{result['roofline']:.0%} {'peak' if result['limit'] == 'arithmetic' else 'bw  '}"
    name = f"{result['name']:<44}{result['threads']:>3}"
    line(name, *times, f"{ratio(result):.2f}x", share, duration(result["compile_seconds"]))
    if memory := result.get("peak_memory"):
        print(
            "  peak memory:", ", ".join(f"{side} {amount(size)}" for side, size in memory.items())
        )


def machine(threads: int) -> Result:
    with timing.equal_threads(threads):
        return {"threads": threads, "peak": roofline.peak(), "bandwidth": roofline.bandwidths()}


def summaries(results: Sequence[Result]) -> Iterator[Result]:
    for threads in sorted({result["threads"] for result in results}):
        rows = [r for r in results if r["threads"] == threads and r["kind"] == "kernel"]
        if rows and len(rows[0]["seconds"]) > 1:
            worst, mean = min(rows, key=ratio), statistics.geometric_mean(map(ratio, rows))
            yield {"threads": threads, "mean": mean, "worst": worst["name"], "least": ratio(worst)}


def chart(results: Sequence[Result], path: str) -> None:
    names = list(dict.fromkeys(result["name"] for result in results))
    counts = sorted({result["threads"] for result in results})
    height = 0.8 / len(counts)
    with plotting(path, (8.5, 1.5 + 0.17 * len(names) * (1 + len(counts) / 2))) as axes:
        for n, threads in enumerate(counts):
            rows = [result for result in results if result["threads"] == threads]
            places = [names.index(r["name"]) - 0.4 + (n + 0.5) * height for r in rows]
            lengths = [ratio(r) - 1 for r in rows]
            bars = axes.barh(places, lengths, height, left=1, label=counted(threads, "thread"))
            axes.bar_label(bars, [f"{ratio(r):.2f}" for r in rows], padding=2, fontsize=7)
        axes.set_yticks(range(len(names)), map(plot_label, names), fontsize=8)
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:g}")
        ratios = [1, *filter(np.isfinite, map(ratio, results))]
        axes.set(xlim=(min(ratios) / 1.3, max(ratios) * 1.3), ylim=(len(names) - 0.4, -0.6))
        axes.axvline(1, color="0.2", linewidth=1)
        axes.set_xlabel(f"tedsl's speed over the fastest library's, on {parse_target().name}")
        axes.figure.legend(frameon=False, loc="outside upper right", ncols=len(counts))


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    installed = [peer for peer in PEERS if importlib.util.find_spec(peer)]
    add = parser.add_argument
    add("--peers", nargs="*", choices=list(PEERS), default=installed)
    add("--float64", action="store_true", help="run the matmul rows in float64")
    add("--profile", action="store_true", help="print each row's profile too")
    add("--no-memory", action="store_true", help="leave out peak memory, as --quick does")
    add("--json", help="write the results here (default, with no names: build/suite.json)")
    add("--chart", help="draw them here (default, with no names: build/suite.png)")
    args = parser.parse_args()
    if not args.names and not args.list:
        Path("build").mkdir(exist_ok=True)
        args.json, args.chart = args.json or "build/suite.json", args.chart or "build/suite.png"
    return args


def chosen(args: argparse.Namespace) -> tuple[list[Row], list[str]]:
    names = args.names or ["kernels", *["models"] * (args.random is None)]
    rows = list(SUITE) if args.random is None else random_rows(args.random)
    models = [model for model in MODELS if "models" in names or model in names]
    rest = [name for name in names if name not in ("kernels", "models", *MODELS)]
    if "kernels" not in names:
        rows = select(rest, rows) if rest else []
    if args.float64:
        wide = {"dtype": "float64"}
        rows = [
            dataclasses.replace(r, sizes=r.sizes | wide) if r.family == "matmul" else r
            for r in rows
        ]
    return rows, models


def main() -> None:
    args = parse()
    rows, models = chosen(args)
    if args.list:
        print("\n".join([*(row.name for row in rows), *models]))
        return
    print(f"CPU: {parse_target().name}; BLAS: {timing.blas_in_use()}")
    line(f"{'':<40}threads", "tedsl", *args.peers, "ratio", "roofline", "compile")
    runs = [(row.name, run_kernel(row, args)) for row in rows]
    if models:
        from benchmarks.model_race import run_model

        runs += [(model, run_model(model, args)) for model in models]
    results, failed = [], False
    for name, run in runs:
        try:
            for result in run:
                results.append(result)
                show(result, args.peers)
        except tedsl.TedslError as error:
            failed = True
            print(f"{name} FAILED: {error}")
    means = list(summaries(results))
    for each in means:
        print(
            f"{counted(each['threads'], 'thread')}: {each['mean']:.2f} times the fastest library, "
            f"as a geometric mean; the worst is {each['worst']}, at {each['least']:.2f}"
        )
    if args.json:
        limits = [machine(threads) for threads in command.threads_of(args)]
        for each in limits:
            levels = ", ".join(f"{level} {b / 1e9:.0f}" for level, b in each["bandwidth"].items())
            peak = f"peak {each['peak'] / 1e9:.0f} GFLOP/s"
            print(f"{counted(each['threads'], 'thread')}: {peak}; {levels} GB/s")
        versions = {name: importlib.metadata.version(name) for name in args.peers}
        record = {"format": 1, "cpu": parse_target().name, "blas": timing.blas_in_use()}
        record |= {"versions": versions, "limits": limits, "means": means, "rows": results}
        Path(args.json).write_text(json.dumps(record, indent=1) + "\n")
    if args.chart and results:
        chart(results, args.chart)
    sys.exit(failed)


if __name__ == "__main__":
    without_cache()
    main()
