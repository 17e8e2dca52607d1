"""A small computation to tune, and a template for it."""

import json

import numpy as np

from tedsl import te

X = np.linspace(0, 1, 32 * 64, dtype="float32").reshape(32, 64)


def squares(x):
    return te.compute(x.shape, lambda i, j: x[i, j] * x[i, j], name="y")


def template(y, choose):
    s = te.create_schedule(y)
    s[y].vectorize(s[y].split(y.op.axis[1], choose("width", [1, 2, 4, 8, 16, 32]))[1])
    s[y].unroll(s[y].split(y.op.axis[0], choose("rows", [1, 2]))[1])
    return s


def lines(path, kind="trial"):
    records = map(json.loads, path.read_text().splitlines() if path.exists() else [])
    return [record for record in records if record["kind"] == kind]
