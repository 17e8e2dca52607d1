"""The peak resident memory of a fresh process that gets a model ready and runs it.

python -m benchmarks.peak_memory SIDE MODEL INPUTS.npz THREADS
"""

import re
import sys
from pathlib import Path

import numpy as np


def main(side: str, model: str, arrays: str, threads: str) -> None:
    inputs = dict(np.load(arrays))
    if side == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(threads)
        session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        for _ in range(3):
            session.run(None, inputs)
    else:
        import tedsl

        tedsl.set_num_threads(int(threads))
        shapes = {name: array.shape for name, array in inputs.items() if side == "static"}
        if side == "saved":
            run = tedsl.load(model)
        else:
            run = tedsl.graph.build(tedsl.graph.from_onnx(model, shapes))
        for _ in range(3):
            run(inputs)
    # Unlike getrusage's figure, this one is not inherited from the parent.
    print(int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10)


if __name__ == "__main__":
    main(*sys.argv[1:])
