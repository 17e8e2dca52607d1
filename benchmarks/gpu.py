"""Default schedules on a GPU, against eager PyTorch there: `python -m benchmarks.gpu [ROW ...]`.

Results are compared before anything is timed. A row that only moves memory also shows its share
of the bandwidth of a copy.
"""

import argparse
import sys

import tedsl
import topi
from tedsl.runtime.cuda import driver

DEVICE = "cuda"
SQUARE, ROWS = (8192, 8192), (16384, 4096)


def rows(torch):
    """For each name: our function, PyTorch's, the shapes, and whether memory bounds it."""
    functional, nn = torch.nn.functional, topi.nn
    return {
        "add": (topi.add, torch.add, [SQUARE] * 2, True),
        "transpose": (topi.transpose, lambda x: x.T.contiguous(), [SQUARE], True),
        "maximum": (topi.max, torch.max, [SQUARE], True),
        "row-sums": (lambda x: topi.sum(x, 1), lambda x: x.sum(1), [SQUARE], True),
        "column-sums": (lambda x: topi.sum(x, 0), lambda x: x.sum(0), [SQUARE], True),
        "softmax": (nn.softmax, lambda x: x.softmax(-1), [ROWS], True),
        "layer-norm": (
            nn.layer_norm,
            lambda x, *affine: functional.layer_norm(x, x.shape[1:], *affine),
            [ROWS, ROWS[1:], ROWS[1:]],
            True,
        ),
        "fused": (
            lambda x, y: topi.sigmoid(x) * x * y + 1,
            lambda x, y: torch.sigmoid(x) * x * y + 1,
            [SQUARE] * 2,
            True,
        ),
        "matmul": (topi.matmul, torch.matmul, [(4096, 4096)] * 2, False),
        "dense": (nn.dense, functional.linear, [(2048, 1024), (4096, 1024)], False),
        "conv": (
            lambda x, w: nn.relu(nn.conv2d(x, w, padding=1)),
            lambda x, w: functional.conv2d(x, w, padding=1).relu(),
            [(32, 64, 56, 56), (64, 64, 3, 3)],
            False,
        ),
        "launch": (topi.add, torch.add, [(16,)] * 2, False),
    }


def race(names):
    import torch

    # Otherwise PyTorch may round its operands to 10 bits.
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    table, source = rows(torch), torch.rand(SQUARE, device=DEVICE)
    if unknown := set(names) - table.keys():
        sys.exit(f"no row {', '.join(unknown)}; the rows are {', '.join(table)}")
    bandwidth = 2 * source.nbytes / tedsl.bench(torch.clone, source).seconds
    print(f"A copy moves {bandwidth / 1e9:.0f} GB/s.")
    print(f"{'':12}{'tedsl, us':>12}{'PyTorch / tedsl':>18}{'of a copy':>12}")
    for name in names or table:
        ours, theirs, shapes, moves = table[name]
        ours, arrays = tedsl.jit(ours), [torch.rand(shape, device=DEVICE) for shape in shapes]
        result = tedsl.bench(ours, *arrays, against=theirs)
        moved = sum(array.nbytes for array in (*arrays, ours(*arrays)))
        share = f"{moved / result.seconds / bandwidth:.0%}" if moves else ""
        print(f"{name:12}{result.seconds * 1e6:12.1f}{result.speedup:18.2f}{share:>12}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help="by default, all")
    parser.add_argument("--find", action="store_true", help="only look for a GPU")
    options = parser.parse_args()
    try:
        print(f"GPU 0 is an sm_{driver.device(0).architecture}.")
    except tedsl.TargetError as error:
        sys.exit(f"This needs an NVIDIA GPU, and there is none: {error}")
    if not options.find:
        race(options.rows)


if __name__ == "__main__":
    main()
