"""`tvm.contrib`."""

from tedsl.compat.executors import GraphModule
from tedsl.compat.missing import lacking, namespace

graph_executor = graph_runtime = namespace(
    "contrib.graph_executor",
    "tedsl.graph.build",
    GraphModule=GraphModule,
    create=lambda graph_json, library, device: GraphModule(library.executable),
)

__getattr__ = lacking("contrib", "tedsl and topi")
__all__ = ["graph_executor", "graph_runtime"]
