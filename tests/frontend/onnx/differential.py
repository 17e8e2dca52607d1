"""Compare random nodes with ONNX Runtime, over attributes, dtypes and what is known at import.

python -m tests.frontend.onnx.differential [REGEX] [--seeds 3] [--first 0]
"""

import argparse
import re
import sys
import zlib

import numpy as np
import onnx
import onnxruntime
from onnx import helper

from tedsl import graph
from tedsl.frontend.onnx import backend
from tests.frontend.onnx.node_tests import assert_same
from tests.frontend.onnx.random_nodes import DRAWS, Draw

OPSET = 24
OLDER = {"RoiAlign": 21}  # ONNX Runtime lacks the later versions of these.
DTYPES = ["float32"] * 3 + ["float16"] * 3 + ["float64", "int64", "int32", "int8", "uint8", "bool"]
TOLERANCES = {"float16": 4e-3, "float32": 1e-4, "float64": 1e-4}
_TRIES = 20


def _dtypes_of(name):
    schema = onnx.defs.get_schema(name, OPSET)
    allowed = {c.type_param_str: c.allowed_type_strs for c in schema.type_constraints}
    spelt = {"float32": "float", "float64": "double"}
    first = allowed.get(schema.inputs[0].type_str, ["tensor(float)"])
    return [dtype for dtype in DTYPES if f"tensor({spelt.get(dtype, dtype)})" in first]


def _model(name, node, kinds):
    """Each input is a weight, or is fed with a static shape or a symbolic first size."""
    names = ["" if x is None else f"x{n}" for n, x in enumerate(node.inputs)]
    outputs = [f"y{n}" for n in range(node.outputs)]
    declared, weights, feeds = [], [], {}
    for key, x, kind in zip(names, node.inputs, kinds, strict=True):
        if key and kind == "weight":
            weights.append(onnx.numpy_helper.from_array(x, key))
        elif key:
            shape = [None, *x.shape[1:]] if kind == "symbolic" and x.ndim else x.shape
            code = helper.np_dtype_to_tensor_dtype(x.dtype)
            declared.append(helper.make_tensor_value_info(key, code, shape))
            feeds[key] = x
    nodes = [helper.make_node(name, names, outputs, **node.attributes)]
    results = list(map(helper.make_empty_tensor_value_info, outputs))
    body = helper.make_graph(nodes, name, declared, results, weights)
    return helper.make_model(
        body, ir_version=10, opset_imports=[helper.make_opsetid("", OLDER.get(name, OPSET))]
    ), feeds


def _expected(name, node, kinds):
    """ONNX Runtime's results, or None if it cannot run this node."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    model, feeds = _model(name, node, kinds)
    try:
        return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)
    except Exception:
        return None


def _expected_through_float32(name, node, kinds, dtype):
    """It lacks many float64 kernels, and function bodies in other dtypes than float32."""
    inputs = [x.astype("float32") if x is not None and x.dtype == dtype else x for x in node.inputs]
    results = _expected(name, node._replace(inputs=inputs), kinds)
    with np.errstate(over="ignore"):
        return results and [y.astype(dtype) if y.dtype == "float32" else y for y in results]


def check(name, seed):
    """Draw nodes until both sides take one, and compare the results."""
    rng = np.random.default_rng([zlib.crc32(name.encode()), seed])
    for _ in range(_TRIES):
        d = Draw(rng, dtype := rng.choice(_dtypes_of(name)))
        node = DRAWS[name](d)
        kinds = [
            d.pick("static", "symbolic"),
            *(d.pick("weight", "static") for _ in node.inputs[1:]),
        ]
        expected = _expected(name, node, kinds)
        if expected is None and d.dtype.kind == "f":
            expected = _expected_through_float32(name, node, kinds, dtype)
        if expected is None:
            continue
        model, feeds = _model(name, node, kinds)
        try:
            got = list(backend.prepare(model).run(feeds))
            tolerance = max(TOLERANCES.get(y.dtype.name, 0) for y in [*expected, node.inputs[0]])
            return assert_same(got, expected, tolerance, tolerance)
        except graph.UnsupportedError:
            continue
        except Exception as error:
            error.add_note(f"{name}, seed {seed}: {onnx.printer.to_text(model.graph)[:900]}")
            raise
    raise AssertionError(f"no {name} node in {_TRIES} runs on both sides")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="only the operators that match")
    parser.add_argument("--seeds", type=int, default=3, help="how many nodes of each operator")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    args, failures = parser.parse_args(), 0
    for name in filter(re.compile(args.pattern).search, sorted(DRAWS)):
        for seed in range(args.first, args.first + args.seeds):
            try:
                check(name, seed)
            except Exception as error:
                failures += 1
                texts = [*getattr(error, "__notes__", [name]), repr(error)[:400]]
                print(*(" ".join(text.split()) for text in texts), sep="\n  ", flush=True)
    print(f"{failures} failures")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
