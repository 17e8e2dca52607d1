"""Import of ONNX models, under its public name. The importer is `tedsl.frontend.onnx`."""

from tedsl.frontend.onnx import UnsupportedError, from_onnx

__all__ = ["UnsupportedError", "from_onnx"]
