"""The one table through which `tedsl.graph` and the methods of its nodes reach later layers.

`x + y`, `x.checked_type` and `str(mod)` are shorthands for what operators, type inference and the
printer do. Those are built on the nodes, so the nodes name them here and import none of them.
"""

from functools import cache
from importlib import import_module
from typing import Any

_PUBLIC = {
    "driver.building": "build",
    "errors": "GraphError MatchError ParseError TypeCheckError UnsupportedError",
    "ir.data_types": "Constructor TypeData",
    "ir.expr": "Call Constant Expr Function GlobalVar If Let Tuple TupleGetItem Var const var",
    "ir.module": "Module structural_equal",
    "ir.patterns": "Clause Match PatternConstructor PatternTuple PatternVar PatternWildcard",
    "ir.traverse": "free_vars post_order",
    "ir.types": "Any FuncType GlobalTypeVar TensorType TupleType Type TypeCall TypeVar",
    "onnx": "from_onnx",
    "ops.op": "Op",
    "ops.registry": "get_op register_op",
    "prelude.lists": "Prelude",
    "prelude.tensor_arrays": "StaticTensorArrayOps get_tensor_array_shape",
    "runtime.executable": "Executable",
    "text.parser": "parse",
    "typing.infer": "type_of",
    "vm.values": "Data",
}
PUBLIC = {name: home for home, names in _PUBLIC.items() for name in names.split()}
_HOMES = {
    **PUBLIC,
    "Spelling": "ir.spelling",
    "family_member": "ops.registry",
    "field_count": "typing.infer",
    "machine_from_data": "driver.building",
    "operator_names": "ops.registry",
    "show_expr": "text.printer",
    "show_module": "text.printer",
    "to_dot": "text.dot",
}


@cache
def lookup(name: str) -> Any:
    """The function or class of this name, whose module is loaded on first use."""
    return getattr(import_module(f"{__package__}.{_HOMES[name]}"), name)
