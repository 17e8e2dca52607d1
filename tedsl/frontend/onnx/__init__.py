"""Import of ONNX models. Everything but `caching` needs the onnx package.

model       from_onnx: the signature of a model, and the one error for all that is unsupported
files       reading models, tensors and types
weights     reading a file without holding its weights in memory
scope       converting the nodes of a graph, a subgraph or a function body
schemas     what the standard says about a node
precision   float32 between float16 nodes, and integers of under 8 bits
branches    values that a condition chooses, whose ranks may differ
lists       lists, options and loops
custom      nodes that the caller defines
folding     shape arithmetic, done at import
values      what the converters need to know about a graph value
converters  for each ONNX operator, a function from graph values to graph values
caching     imported models in the cache on disk
backend     the standard `onnx.backend` interface
"""

from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from tedsl.errors import TedslError
from tedsl.graph.errors import UnsupportedError

if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence

    from tedsl.graph.ir.module import Module

__all__ = ["UnsupportedError", "from_onnx"]


def from_onnx(
    model_or_path: Any,
    shapes: "Mapping[str, Any] | None" = None,
    operators: "Mapping[str, Callable[..., Any]] | None" = None,
    inputs: "Sequence[str] | None" = None,
) -> "Module":
    """An ONNX model as a module, with its weights as constants. Compile it with `graph.build`.

    The model is a path, an `onnx.ModelProto`, its bytes or an open file. Named dimensions become
    symbolic sizes. `shapes` fixes them: `{"batch": 1}` by the dimension's name, or
    `{"image": (1, 3, 224, 224)}` by the input's.

    `operators={"domain.Name": fn}` gives each such node as `fn(*tensors, **attributes)`, a function
    of `te` tensors; a bare name overrides a standard operator. `inputs` names initializers that the
    caller will feed, after the model's own inputs.

    If any operators, attributes or dtypes are unsupported, one `UnsupportedError` lists them all.
    """
    if find_spec("onnx") is None:
        raise TedslError("reading ONNX models needs the onnx package: pip install 'tedsl[onnx]'")
    from tedsl.frontend.onnx.caching import cached_import

    def convert() -> "tuple[Module, bool]":
        from tedsl.frontend.onnx.files import load_apart
        from tedsl.frontend.onnx.model import convert_model

        model, weights, is_one_file = load_apart(model_or_path)
        sizes = {} if shapes is None else shapes
        return convert_model(model, sizes, weights, operators, inputs), is_one_file

    return cached_import(model_or_path, (shapes, operators, inputs), convert)
