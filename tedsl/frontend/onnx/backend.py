"""The standard `onnx.backend` interface. This module is the back end:

    from tedsl.frontend.onnx import backend
    outputs = backend.prepare(model).run(inputs)

A sequence is a list of arrays, and an optional value that is empty is None.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from tedsl import graph
from tedsl.errors import DTypeError, TargetError
from tedsl.frontend.onnx.files import (
    BITS,
    DTYPES,
    declared_sizes,
    fed_inputs,
    free_inputs,
    load_model,
)
from tedsl.frontend.onnx.model import convert_model

__all__ = [
    "Backend",
    "Prepared",
    "is_compatible",
    "prepare",
    "run_model",
    "run_node",
    "supports_device",
]

_IMPORT_OPTIONS = ("operators", "inputs")


class Prepared(base.BackendRep):
    """A compiled model. One that leaves its inputs' ranks open is compiled as they are met."""

    def __init__(self, model: onnx.ModelProto, shapes: Mapping[str, Any], **options: Any) -> None:
        self._importing = {name: options.pop(name, None) for name in _IMPORT_OPTIONS}
        inputs = free_inputs(model.graph) + fed_inputs(model.graph, self._importing["inputs"] or [])
        self._packed = [_packed_dtype(value) for value in model.graph.output]
        self._widened = {
            v.name: DTYPES[v.type.tensor_type.elem_type]
            for v in inputs
            if _packed_dtype(v) is not None
        }
        self._names = [value.name for value in inputs]
        self._optional = {value.name for value in inputs if value.type.HasField("optional_type")}
        self._unranked = [
            v.name for v in inputs if declared_sizes(v.type) is None and v.name not in shapes
        ]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in model.graph.output])
        self._count, self._shapes, self._options = len(model.graph.output), shapes, options
        self._model, self._compiled = model, dict[tuple[int, ...], Any]()
        if not self._unranked:
            self._executable(())
            del self._model  # It holds a second copy of the weights.

    def _executable(self, ranks: tuple[int, ...]) -> Any:
        if ranks not in self._compiled:
            met = {name: (None,) * rank for name, rank in zip(self._unranked, ranks, strict=True)}
            mod = convert_model(self._model, {**self._shapes, **met}, **self._importing)
            self._compiled[ranks] = graph.build(mod, **self._options)
        return self._compiled[ranks]

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """The outputs, by position or name. The inputs are a list, a dict, or the only array."""
        inputs = [inputs] if isinstance(inputs, np.ndarray | np.generic) else inputs
        given = dict(
            inputs if isinstance(inputs, Mapping) else zip(self._names, inputs, strict=False)
        )
        if len(inputs) != len(self._names) or given.keys() != set(self._names):
            got = list(inputs) if isinstance(inputs, Mapping) else len(inputs)
            raise DTypeError(f"the model takes the inputs {self._names}, but got {got}")
        given |= {name: np.asarray(given[name]).astype(to) for name, to in self._widened.items()}
        run = self._executable(tuple(_rank(given[name]) for name in self._unranked))
        result = run(
            *(_optional(given[n]) if n in self._optional else given[n] for n in self._names)
        )
        pairs = zip([result] if self._count == 1 else result, self._packed, strict=True)
        return self._outputs(*(_plain(y) if to is None else y.astype(to) for y, to in pairs))


def _packed_dtype(value: onnx.ValueInfoProto) -> np.dtype | None:
    """The dtype of the onnx package's arrays for a value of under 8 bits."""
    code = value.type.tensor_type.elem_type
    return helper.tensor_dtype_to_np_dtype(code) if code in BITS else None


def _rank(value: Any) -> int:
    """That of an array or of those in a sequence. An empty one is taken to be of vectors."""
    items = value if isinstance(value, list) else [] if value is None else [value]
    return np.ndim(items[0]) if items else 1


def _optional(value: Any) -> Any:
    return graph.Data("Nothing") if value is None else graph.Data("Some", value)


def _plain(value: Any) -> Any:
    return next(iter(value.fields), None) if isinstance(value, graph.Data) else value


class Backend(base.Backend):
    """tedsl as an ONNX back end."""

    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        """Whether the model can be imported."""
        try:
            convert_model(
                load_model(model), kwargs.get("shapes", {}), None, *map(kwargs.get, _IMPORT_OPTIONS)
            )
        except graph.UnsupportedError:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> Prepared:
        """Compile a model. It takes the options of `from_onnx` and of `graph.build`."""
        if not cls.supports_device(device):
            raise TargetError(f"tedsl runs ONNX models on the CPU, but got the device {device!r}")
        options = {
            name: kwargs[name]
            for name in ("target", "opt_level", "log", *_IMPORT_OPTIONS)
            if name in kwargs
        }
        return Prepared(load_model(model), kwargs.get("shapes") or {}, **options)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run one node on arrays, in the opset `opset_version` or else the newest."""
        names = [name for name in node.input if name]
        arrays = dict(inputs if isinstance(inputs, Mapping) else zip(names, inputs, strict=False))
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in zip(arrays, map(np.asarray, arrays.values()), strict=True)
        ]
        outputs = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        opset = helper.make_opsetid("", kwargs.get("opset_version", onnx.defs.onnx_opset_version()))
        model = helper.make_model(
            helper.make_graph([node], "node", declared, outputs), opset_imports=[opset]
        )
        return cls.prepare(model, device, **kwargs).run(arrays)


is_compatible, supports_device = Backend.is_compatible, Backend.supports_device
prepare, run_model, run_node = Backend.prepare, Backend.run_model, Backend.run_node
