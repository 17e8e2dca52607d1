"""The standard `onnx.backend` interface, under its public name."""

from tedsl.frontend.onnx.backend import *  # noqa: F403
from tedsl.frontend.onnx.backend import __all__  # noqa: F401
