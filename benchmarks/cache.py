"""How soon a new process has MiniLM ready: with no cache, an empty one, a full one, or a file.

python -m benchmarks.cache

"Ready" counts from before `import tedsl` until the model has run once.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from tests.programs.models import minilm, minilm_inputs

CHILD = """
import json, sys, time
import numpy as np
model, folder, how = sys.argv[1:]
inputs = dict(np.load(f"{folder}/inputs.npz"))
start = time.perf_counter()
import tedsl
if how == "load":
    read = time.perf_counter()
    run = tedsl.load(f"{folder}/saved.tedsl")
else:
    mod = tedsl.graph.from_onnx(model, shapes={name: x.shape for name, x in inputs.items()})
    read = time.perf_counter()
    run = tedsl.graph.build(mod)
built = time.perf_counter()
result = run(inputs)
print(json.dumps([read - start, built - read, time.perf_counter() - start]))
np.save(f"{folder}/result.npy", result)
if how == "save":
    run.save(f"{folder}/saved.tedsl")
"""


def main() -> None:
    model, seconds, results = str(minilm()), {}, []
    print(f"{'':14}  import and read  build or load    ready")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "inputs.npz"), **minilm_inputs(1, 128))
        for label, how, megabytes in [
            ("cache off", "save", "0"),
            ("cache empty", "build", "2048"),
            ("cache full", "build", "2048"),
            ("tedsl.load", "load", "0"),
        ]:
            settings = {"TEDSL_CACHE_DIR": f"{folder}/cache", "TEDSL_CACHE_MB": megabytes}
            command = [sys.executable, "-c", CHILD, model, folder, how]
            printed = subprocess.check_output(command, env=os.environ | settings)
            read, built, seconds[label] = json.loads(printed)
            print(f"{label:14}{read:15.2f} s{built:13.2f} s{seconds[label]:7.2f} s")
            results.append(np.load(Path(folder, "result.npy")))
            np.testing.assert_array_equal(results[-1], results[0])
    speedup = seconds["cache off"] / seconds["cache full"]
    print(f"A second process is ready {speedup:.1f} times as fast as a cold one.")


if __name__ == "__main__":
    main()
