"""Build every operation, on every dtype and number of lanes, for each target.

    python -m tests.codegen.sweep [--sample 1000] [--seed 0] [REGEX]

LLVM ends the process at code that it cannot compile, so the builds run in children. A case also
fails if its code calls a library that a process may lack.
"""

import argparse
import contextlib
import inspect
import itertools
import operator
import os
import random
import re
import struct
import subprocess
import sys
from pathlib import Path

import tedsl
from tedsl import te
from tedsl.ir import dtypes

X86, ARM = "llvm -mtriple=x86_64-linux-gnu", "llvm -mtriple=aarch64-linux-gnu"
TARGETS = {
    "sse2": X86,
    "sse4": f"{X86} -mcpu=x86-64-v2",
    "avx": f"{X86} -mcpu=sandybridge",
    "avx2": f"{X86} -mcpu=x86-64-v3",
    "avx512": f"{X86} -mcpu=x86-64-v4",
    "znver4": f"{X86} -mcpu=znver4",
    "neon": ARM,
    "n1": f"{ARM} -mcpu=neoverse-n1",
}
LANES = (2, 3, 4, 5, 7, 8, 11, 16, 19, 32, 64)
_OPERATORS = (
    *("neg", "invert", "add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and_", "xor", "lshift", "rshift", "lt", "eq"),
)


def _pointwise(function, count):
    return lambda x, y, at, i: function(*[x[i], y[i], x[i + 1]][:count])


def _functions():
    """Whatever in `te` takes one to three values, so that a new function joins by itself."""
    value = te.placeholder((1,), "float32")[0], te.placeholder((1,), "int32")[0]
    for name, sample in itertools.product(te.__all__, value):
        if inspect.isfunction(function := getattr(te, name)):
            for count in 1, 2, 3:
                with contextlib.suppress(tedsl.TedslError, TypeError):
                    if isinstance(function(*[sample] * count), te.Value):
                        yield name, _pointwise(function, count)
                        break


def _reduced(reducer):
    def formula(x, y, at, i):
        k = te.reduce_axis((0, 5))
        return reducer(x[i + k] * y[k], axis=k)

    return formula


FORMULAS = {
    **dict(_functions()),
    **{n: _pointwise(getattr(operator, n), 1 + (n not in ("neg", "invert"))) for n in _OPERATORS},
    **{f"to_{dtype}": _pointwise(lambda v, d=dtype: v.astype(d), 1) for dtype in dtypes.ALL},
    "by_constant": lambda x, y, at, i: x[i] // 7 + y[i] % 3,
    "select": lambda x, y, at, i: te.if_then_else(x[i] < y[i], x[i + 1], y[i + 2]),
    "padded": lambda x, y, at, i: te.if_then_else(i > 0, x[i - 1], y[0]),
    "gather": lambda x, y, at, i: x[at[i]],
    "pairs": lambda x, y, at, i: x[2 * i] + x[2 * i + 1],
    "thirds": lambda x, y, at, i: x[3 * i],
    "runs_of_2": lambda x, y, at, i: x[i // 2 * 4 + i % 2],
    "runs_of_4": lambda x, y, at, i: x[i // 4 * 8 + i % 4 + 4],
    "repeated": lambda x, y, at, i: x[i // 2],
    "reversed": lambda x, y, at, i: x[x.shape[0] - 1 - i],
    "index": lambda x, y, at, i: i.astype(x.dtype),
    "dot": _reduced(te.sum),
    "largest": _reduced(te.max),
}
CASES = [" ".join(map(str, c)) for c in itertools.product(TARGETS, FORMULAS, dtypes.ALL, LANES)]


def build(case):
    """A whole vector and a masked one. None if the operation does not take the dtype."""
    target, name, dtype, lanes = case.split()
    n = te.var("n")
    x, y = (te.placeholder((3 * n + 5,), dtype) for _ in "xy")
    at = te.placeholder((n,), "int32")
    try:
        out = te.compute((n,), lambda i: FORMULAS[name](x, y, at, i))
    except tedsl.DTypeError:
        return None
    s = te.create_schedule(out)
    outer, inner = s[out].split(out.op.axis[0], int(lanes))
    s[out].reorder(outer, *out.op.reduce_axis, inner)
    s[out].vectorize(inner)
    return tedsl.build(s, [at, x, y, out], TARGETS[target])


def _serve():
    """Answer each case on the standard input with a line: what is wrong with it, if anything."""
    for case in sys.stdin:
        kernel = build(case)
        needed = _undefined_symbols(kernel.parts[0]) if kernel else []
        wrong = [name for name in needed if not name.startswith(("tedsl_", "mem"))]
        print(f"calls {', '.join(wrong)}" if wrong else "", flush=True)


def _undefined_symbols(code):
    """Those of an ELF object file."""
    (start,), (count,) = struct.unpack_from("Q", code, 40), struct.unpack_from("H", code, 60)
    sections = [struct.unpack_from("4xI16xQQI", code, start + 64 * n) for n in range(count)]
    _, offset, size, link = next(section for section in sections if section[0] == 2)
    names = code[sections[link][1] :]
    symbols = struct.iter_unpack("I2xH16x", code[offset : offset + size])
    return [
        names[at : names.index(0, at)].decode() for at, section in symbols if at and not section
    ]


def failures(cases):
    """Each case that fails, with how. A child that dies is followed by another."""
    cases = list(cases)
    while cases:
        child = subprocess.run(
            [sys.executable, "-c", f"from {__spec__.name} import _serve; _serve()"],
            input="\n".join(cases),
            cwd=Path(__file__).parents[2],
            env=os.environ | {"TEDSL_CACHE_MB": "0"},
            capture_output=True,
            text=True,
        )
        answers = child.stdout.splitlines()
        if child.returncode:
            answers.append(f"status {child.returncode}: {child.stderr.strip()[-200:]!r}")
        yield from (f"{case}: {why}" for case, why in zip(cases, answers, strict=False) if why)
        del cases[: len(answers)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help='as in "neon to_int8 float32 3"')
    parser.add_argument("--sample", type=int, help="build only so many, chosen at random")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    cases = [case for case in CASES if re.search(args.pattern, case)]
    if args.sample:
        cases = random.Random(args.seed).sample(cases, min(args.sample, len(cases)))
    found = list(failures(cases))
    print(*found, f"{len(found)} of {len(cases)} cases fail", sep="\n")
    return int(bool(found))


if __name__ == "__main__":
    sys.exit(main())
