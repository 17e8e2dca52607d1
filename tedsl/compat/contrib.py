"""`tvm.contrib`."""

import os
import tempfile
from pathlib import Path

from tedsl.compat import nd
from tedsl.compat.executors import GraphModule, Library
from tedsl.compat.missing import lacking
from tedsl.compat.modules import submodule


class TempDirectory:
    """It is removed with its last reference."""

    def __init__(self) -> None:
        self._directory = tempfile.TemporaryDirectory()
        self.temp_dir, self.path = self._directory.name, Path(self._directory.name)

    def relpath(self, name: str) -> str:
        return str(self / name)

    def __truediv__(self, name: str) -> Path:
        return self.path / name

    def listdir(self) -> list[str]:
        return os.listdir(self.path)

    def remove(self) -> None:
        self._directory.cleanup()

    __del__ = remove


def _create(
    graph_json_str: str,
    libmod: Library,
    device: nd.Device | None = None,
    *,
    ctx: nd.Device | None = None,
) -> GraphModule:
    return GraphModule(libmod)


graph_executor = graph_runtime = submodule(
    f"{__name__}.graph_executor",
    "tedsl.graph.build",
    "graph_runtime",
    GraphModule=GraphModule,
    create=_create,
)
utils = util = submodule(
    f"{__name__}.utils", "tempfile", "util", TempDirectory=TempDirectory, tempdir=TempDirectory
)

__getattr__ = lacking("contrib", "tedsl and topi")
__all__ = ["graph_executor", "graph_runtime", "util", "utils"]
