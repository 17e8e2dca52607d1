"""Pipelines of floats, whose bits no schedule may change unless it reorders a reduction."""

import numpy as np

from tedsl import te
from tedsl.ir import LoopKind
from tedsl.schedule.state import Fuse, Split
from tests.fuzz.pipelines import Pipeline


class FloatPipeline(Pipeline):
    """Products meet sums within formulas and across tensors, as inlining and unrolling find."""

    dtypes = ("float32", "float32", "float64", "float16")
    kinds = (
        *["product", "product", "blend", "blend", "masked_sum", "contraction", "normalized"],
        *["stencil", "window", "transpose", "cube", "triangle", "nested", "tuples", "fold"],
        *["recurrence", "interleaved"],
    )

    def values(self, generator, shape):
        return generator.normal(size=shape)

    def product(self, x):
        formula = self.rng.choice(
            [
                lambda i, j: x[i, j] * self.other(x, i, j),
                lambda i, j: te.if_then_else(j > 0, x[i, j] * 0.3, x[i, j] * x[i, j]),
                lambda i, j: (i + j).astype(self.dtype) * 0.3,
            ]
        )
        return self.compute(x.shape, formula, "product")

    def blend(self, x):
        formula = self.rng.choice(
            [
                lambda i, j: x[i, j] + self.other(x, i, j),
                lambda i, j: self.other(x, i, j) - x[i, j] * 0.7,
                lambda i, j: x[i, j] * x[i, j] - self.other(x, i, j) * 0.7,
                lambda i, j: j.astype(self.dtype) * 0.3 + x[i, j],
                lambda i, j: te.if_then_else(j < 2, x[i, j] * 0.3, 1) + self.other(x, i, j),
            ]
        )
        return self.compute(x.shape, formula, "blend")

    def masked_sum(self, x):
        k = te.reduce_axis((0, x.shape[1]), "k")

        def element(i, j):
            return te.sum(te.if_then_else(k <= j, x[i, k] * x[i, j], 0), axis=k)

        return self.compute(x.shape, element, "masked")


REGROUPING = "rfactor", "stream", "sum_in_blocks", "peel", "merge_reductions"


def reorders_a_reduction(s):
    """Whether some reduction may meet its terms in another order than the written one."""
    if any(step.method in REGROUPING for step in s._steps):
        return True
    for stage in s._state.stages.values():
        written = [span.var for span in stage.reduce]
        for relation in stage.relations:
            match relation:
                case Split(parent, outer, inner) if parent in written:
                    at = written.index(parent)
                    written[at : at + 1] = outer, inner
                case Fuse(outer, inner, fused) if outer in written:
                    at = written.index(outer)
                    if written[at : at + 2] != [outer, inner]:
                        return True
                    written[at : at + 2] = [fused]
        if stage.reducing != written or LoopKind.VECTOR in map(stage.kind, written):
            return True
    return False


def bits(array):
    """An array's bytes, with one spelling for every NaN."""
    if array.dtype.kind != "f":
        return array
    return np.where(np.isnan(array), np.nan, array).astype(array.dtype).view(f"u{array.itemsize}")
