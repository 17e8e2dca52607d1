"""Write down what a release promises. This runs on a checkout of the release, and only once:

    cd RELEASE && PYTHONPATH=.:PROJECT python PROJECT/tests/promises/record.py

The samples are never made again by later code.
"""

import io
import json
import pickle
import re
import warnings
import zipfile
from collections import Counter
from importlib import import_module
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

import schedules
import tedsl
import topi
from schedules import records
from tedsl import graph, te
from tedsl.schedule.record import to_data
from tests.promises import examples, surface
from tests.promises.examples import FORMULAS, GRAPHS, RELEASE, X

CHECKOUT = Path(tedsl.__file__).parents[1]
X86, ARM = "llvm -mcpu=x86-64", "llvm -mtriple=aarch64-linux-gnu"
# The operators of ONNX for which the release has an `onnx.<name>` operator.
IMPORTED = re.compile(
    "A?(cos|sin|tan)h?|Expand|Reduce.*|Gather.+|GridSample|OneHot|Pad|MaxPool|MaxUnpool|Div|Mod|"
    "GRU|LSTM|RNN|Resize|ReverseSequence|RoiAlign|.*Scatter.*|Shape|Slice|Split|(Un)?squeeze|"
    "NonMaxSuppression|CumSum",
    re.IGNORECASE,
)


def write_lines(name, rows):
    (RELEASE / name).write_text("".join(json.dumps(row) + "\n" for row in rows))


def record_names():
    write_lines("names.jsonl", surface.describe())
    main = import_module("tedsl.workbench.cli").main
    write_lines("flags.jsonl", [(each, surface.flags(main, each)) for each in surface.COMMANDS])


def record_manual():
    (RELEASE / "manual").mkdir(exist_ok=True)
    for page in [CHECKOUT / "README.md", *(CHECKOUT / "docs").rglob("*.md")]:
        for language in "python", "pycon":
            blocks = re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)
            if blocks:
                name = f"{page.stem.lower()}.{language}"
                (RELEASE / "manual" / name).write_text("\n".join(blocks))


def saved(thing):
    return thing.__reduce__()[1][0]


def stored_kernels():
    for name in FORMULAS:
        inputs, y = examples.traced(name, symbolic=True)
        kernel = tedsl.build(te.create_schedule(y), [*inputs, y], X86)
        yield f"kernels/{name}.tedsl", saved(kernel)
    inputs, y = examples.traced("product", symbolic=False)
    yield "kernels/arm.tedsl", saved(tedsl.build(schedules.auto(y, ARM), [*inputs, y], ARM))
    yield "kernels/scheduled.tedsl", saved(examples.scheduled(X86))


def stored_graphs():
    for name, (make, *_) in GRAPHS.items():
        yield f"graphs/{name}.tedsl", saved(graph.build(make(), target=X86))
        yield f"graphs/{name}-arm.tedsl", saved(graph.build(make(), target=ARM))
        mod = make() if isinstance(make(), graph.Module) else graph.Module.from_expr(make())
        yield f"text/{name}.txt", str(mod)


def stored_pickles():
    x = te.placeholder(X.shape)
    kernel = examples.scheduled(X86)
    things = {
        "kernel": kernel,
        "executable": graph.build(examples.layer(), target=X86),
        "machine": graph.build(examples.recursion(), target=X86),
        "function": examples.layer(),
        "module": examples.lists(),
        "prelude": graph.Prelude(),
        "jit": tedsl.jit(topi.nn.softmax, dynamic=True),
        "compat module": tedsl.compat.build(
            tedsl.compat.te.create_schedule((y := x + 1).op), [x, y], X86
        ),
        "reports": [tedsl.bench(kernel, 6, X, 2.0), tedsl.profile(kernel, 6, X, 2.0)],
        **examples.values(),
    }
    for name, thing in things.items():
        yield f"pickles/{name}.pickle", pickle.dumps(thing)


def stored_onnx():
    """Node tests as text: with every input given at run time, and with only the first."""
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        cases = load_model_tests(kind="node")
    attributes_seen, per_operator = set(), Counter()
    for case in cases:
        (node, *others), (inputs, outputs) = case.model.graph.node, case.data_sets[0]
        arrays = [*inputs, *outputs]
        if others or not IMPORTED.fullmatch(node.op_type):
            continue
        if not all(isinstance(a, np.ndarray | np.generic) and a.nbytes < 4096 for a in arrays):
            continue
        for given in dict.fromkeys([len(inputs), 1]):
            model = onnx.ModelProto.FromString(case.model.SerializeToString())
            names = [value.name for value in model.graph.input[given:]]
            constants = map(onnx.numpy_helper.from_array, map(np.asarray, inputs[given:]), names)
            model.graph.initializer.extend(constants)
            del model.graph.input[given:]
            try:
                text = str(graph.from_onnx(model))
            except graph.UnsupportedError:
                continue
            used = frozenset(re.findall(r"onnx\.\w+", text))
            words = {(used, word) for word in re.findall(r'\w+=(?:"\w+"|true|false|.)', text)}
            fresh = ({(used, given == 1)} | words) - attributes_seen
            if used and fresh and per_operator[used] < 16:
                attributes_seen |= fresh
                per_operator[used] += 1
                np.savez(data := io.BytesIO(), *inputs[:given], *outputs)
                stem = f"onnx/{case.name.removeprefix('test_')}-{given}"
                yield f"{stem}.txt", text
                yield f"{stem}.npz", data.getvalue()


def stored_onnx_shapes():
    """Arithmetic on a symbolic shape, which no node test has."""
    model = onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        shapes (float[n, m] x) => (int64[2] y) { s = Shape(x)  y = Mul(s, s) }""")
    np.savez(data := io.BytesIO(), X, np.square(X.shape))
    yield "onnx/symbolic_shape-1.txt", str(graph.from_onnx(model))
    yield "onnx/symbolic_shape-1.npz", data.getvalue()


class _Recorder(records.Log):
    """Logs the default schedule of each computation that it is asked about, as a winner."""

    def __init__(self, name):
        super().__init__()
        self.name, self.lines = name, []

    def schedule(self, outputs, cpu):
        key, steps = records.computation_key(outputs), to_data(schedules.auto(outputs, X86))
        record = records.Record("winner", self.name, key, "CPU", 1, 1e-6, None, None, steps)
        self.lines.append({"format": records.FORMAT, **vars(record)})


def logs():
    for name, (function, arrays, _) in FORMULAS.items():
        for dynamic in False, True:
            log = _Recorder(f"{name} {'symbolic' if dynamic else 'static'}")
            log.schedule(tedsl.jit(function, dynamic=dynamic).trace(*arrays).outputs, None)
            yield from log.lines
    graph.build(examples.chain(), log=(log := _Recorder("chain")))
    yield from log.lines


if __name__ == "__main__":
    RELEASE.mkdir(exist_ok=True)
    record_names()
    record_manual()
    write_lines("tuning.jsonl", logs())
    with zipfile.ZipFile(RELEASE / "stored.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        makers = stored_kernels, stored_graphs, stored_pickles, stored_onnx, stored_onnx_shapes
        for stored in makers:
            for name, content in stored():
                archive.writestr(name, content)
