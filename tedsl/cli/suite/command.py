"""The command line of `tedsl bench`."""

import argparse
import dataclasses
import sys

from rich.console import Console
from rich.progress import track

from tedsl.cli.suite.race import SuiteReport, run_row
from tedsl.cli.suite.rows import SUITE, random_rows, select
from tedsl.errors import ArgumentError
from tedsl.runtime import get_num_threads
from tedsl.tools import timing


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("names", nargs="*", help="families such as matmul, or parts of rows' names (default: all)")
    add("--list", action="store_true", help="print the rows' names, and time nothing")
    add("--threads", type=int, action="append", metavar="N", help="default: 1, and all; repeatable")
    add("--rounds", type=int, metavar="N", help="how many rounds to take the median of")
    add("--quick", action="store_true", help="fewer and shorter rounds")
    add("--random", type=int, metavar="SEED", help="draw other shapes at random")
    add("--target", default="llvm", help='such as "llvm -mcpu=x86-64-v3"')


def method_of(args: argparse.Namespace) -> timing.Method:
    method = timing.QUICK if args.quick else timing.CAREFUL
    return method if args.rounds is None else dataclasses.replace(method, rounds=args.rounds)


def threads_of(args: argparse.Namespace) -> list[int]:
    everything = get_num_threads()
    if timing.controls_blas():
        return sorted(set(args.threads or [1, everything]))
    if args.threads and args.threads != [everything]:
        raise ArgumentError("to set NumPy's threads as well, install tedsl[bench]")
    return [everything]


def main(args: argparse.Namespace) -> None:
    rows = select(args.names, SUITE if args.random is None else random_rows(args.random))
    if args.list:
        print("\n".join(row.name for row in rows))
        return
    threads, method = threads_of(args), method_of(args)
    timing.warn_of_slow_blas()
    # The bar is drawn between rows only, since a thread that drew it would disturb the timing.
    shown = track(
        rows,
        "timing",
        auto_refresh=False,
        console=Console(stderr=True),
        transient=True,
        disable=not sys.stderr.isatty(),
    )
    print(
        SuiteReport(
            [result for row in shown for result in run_row(row, threads, method, args.target)]
        )
    )
