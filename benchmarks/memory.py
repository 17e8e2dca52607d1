"""Resident memory while kernels are built and dropped, and while one is called. Linux only.

python -m benchmarks.memory [kernels] [calls]
"""

import sys

from benchmarks import without_cache
from tests.programs.memory import building, calling


def main(kernels: int = 2_000, calls: int = 1_000_000) -> None:
    print(f"{'MiB resident after':28}     1/4     2/4     3/4     all")
    for label, marks in [
        (f"{kernels:,} kernels", building(kernels)),
        (f"{calls:,} calls", calling(calls)),
    ]:
        print(f"{label:28}" + "".join(f"{mark:8.1f}" for mark in marks))


if __name__ == "__main__":
    without_cache()
    main(*map(int, sys.argv[1:]))
