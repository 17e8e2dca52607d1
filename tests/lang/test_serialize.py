"""Computations as tables."""

import numpy as np
import pytest

import tedsl
from tedsl import te
from tedsl.lang.serialize import computation_key, fingerprint, pack, unpack
from tests.promises.examples import FORMULAS, assert_close, traced


@pytest.mark.parametrize("name", FORMULAS)
def test_a_computation_that_is_sent_computes_the_same(name):
    inputs, output = traced(name, symbolic=True)
    args = [buffer.tensor for buffer in unpack(pack([t.buffer for t in (*inputs, output)]))]
    assert args[-1] is not output and computation_key(args[-1:]) == computation_key([output])
    _, arrays, expected = FORMULAS[name]
    assert_close(tedsl.build(te.create_schedule(args[-1]), args)(*arrays), expected)


def test_a_fingerprint_is_of_the_computation_and_not_of_its_objects():
    first, again = ([fingerprint(traced(name, True)) for name in FORMULAS] for _ in range(2))
    assert first == again and len(set(first) - {None}) == len(FORMULAS)


def test_a_fingerprint_tells_plain_data_apart_and_gives_up_on_other_objects():
    data = [1, 1.0, True, "1", (1,), {1: 1}, None, np.ones(1), np.ones((1, 1)), np.zeros(1)]
    assert len(set(map(fingerprint, data)) - {None}) == len(data)
    assert fingerprint([print]) is None


def test_a_long_chain_needs_no_stack():
    y = te.placeholder((2,))
    for _ in range(1200):
        y = te.compute((2,), lambda i, y=y: y[i])
    assert fingerprint(unpack(pack(y.buffer))) == fingerprint(y.buffer)
