"""The one table through which `tedsl.graph` and the methods of its nodes reach later layers.

`x + y`, `x.checked_type` and `str(mod)` are shorthands for what operators, type inference and the
printer do. Those are built on the nodes, so the nodes name them here and import none of them.
"""

from functools import cache
from importlib import import_module
from typing import Any

PUBLIC = {
    "Data": "vm.values",
    "Executable": "runtime.executable",
    "Prelude": "prelude.lists",
    "StaticTensorArrayOps": "prelude.tensor_arrays",
    "build": "driver.building",
    "from_onnx": "onnx",
    "get_tensor_array_shape": "prelude.tensor_arrays",
    "parse": "text.parser",
    "type_of": "typing.infer",
}
_HOMES = {
    **PUBLIC,
    "Module": "ir.module",
    "Spelling": "ir.spelling",
    "field_count": "typing.infer",
    "get_op": "ops.registry",
    "machine_from_data": "driver.building",
    "show_expr": "text.printer",
    "show_module": "text.printer",
    "to_dot": "text.dot",
}


@cache
def lookup(name: str) -> Any:
    """The function or class of this name, whose module is loaded on first use."""
    return getattr(import_module(f"{__package__}.{_HOMES[name]}"), name)
