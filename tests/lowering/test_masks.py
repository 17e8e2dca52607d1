"""A reduction's conditions on indices bound its loops."""

import numpy as np
import pytest

import tedsl
from tedsl import te
from tests.lang.running import check, integers, like

DATA = integers(20, 20)
X = like(DATA)
K = te.reduce_axis((0, 20), "k")


def test_a_tile_of_a_triangle_stops_at_its_last_row():
    out = te.compute((20,), lambda i: te.sum(X[K, i], axis=K, where=i >= K), name="out")
    s = te.create_schedule(out)
    _, lanes = s[out].vectorize(out.op.axis[0], 4)
    s[out].reorder(K, lanes)
    text = str(tedsl.lower(s, [X, out]))
    assert "range(20)" not in text and "i_outer * 4 + 4" in text
    check(out, {X: DATA}, np.triu(DATA).sum(0, "int32"), s)


@pytest.mark.parametrize("rows", [5, 20])
def test_the_guards_of_the_elements_do_not_rely_on_the_mask_of_the_terms(rows):
    k = te.reduce_axis((0, rows), "k")
    out = te.compute((rows,), lambda i: te.sum(X[k, i], axis=k, where=i < k) + 1, name="out")
    s = te.create_schedule(out)
    outer, lanes = s[out].vectorize(out.op.axis[0], 8)
    s[out].reorder(k, outer, lanes)
    check(out, {X: DATA}, np.tril(DATA[:rows, :rows], -1).sum(0, "int32") + 1, s)
