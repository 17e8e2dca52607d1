"""`python -m tedsl.compat script.py ...` runs a script in which `import tvm` means this package."""

import runpy
import sys
from pathlib import Path

from tedsl.compat.modules import install

if __name__ == "__main__":
    del sys.argv[0]
    if not sys.argv or not Path(sys.argv[0]).is_file():
        sys.exit("usage: python -m tedsl.compat SCRIPT [ARGUMENTS]")
    install()
    sys.path[0] = str(Path(sys.argv[0]).resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")
