"""What to say about the parts of TVM that are not here."""

import sys
from collections.abc import Callable
from typing import Any, NoReturn

from tedsl.errors import TedslError

_DEVICES = 'the targets are "llvm", with tvm.cpu(), and "cuda", with tvm.cuda()'
_TUNE = "use tedsl.tune, or schedules.auto(outputs) for a good schedule with no search"
_IN_TE = "write it with te.compute, or with recurrence, scatter or fold from tedsl.te"
_ADVICE = {
    name: advice
    for advice, names in [
        (_DEVICES, "opencl cl rocm metal vulkan"),
        ("bind the loops of the scan's stages themselves", "env_threads"),
        (_TUNE, "auto_scheduler meta_schedule extract_from_program"),
        (_IN_TE, "extern hybrid ir_builder script call_extern call_pure_extern call_packed"),
        ("use te.intrinsic and tensorize of tedsl.te", "tensorize decl_tensor_intrin decl_buffer"),
        ("use te.create_schedule, and tvm.lower(s, args)", "create_prim_func Schedule PrimFunc"),
        ("export the model to ONNX, and use tedsl.graph.from_onnx", "from_pytorch from_tflite"),
        ("export the model to ONNX, and use tedsl.graph.from_onnx", "from_tensorflow from_keras"),
        ("use func.export_library(path), and tvm.runtime.load_module there", "rpc"),
        ("use relay, or tedsl.graph", "relax"),
        ("nest relay.Let and relay.If", "ScopeBuilder"),
    ]
    for name in names.split()
}


class MissingNameError(TedslError, AttributeError):
    """TVM had this name, perhaps, but `tedsl.compat` does not."""


def lacking(owner: str, instead: str) -> Callable[..., NoReturn]:
    """A `__getattr__`, for a module or a class. `instead` is where to look for any other name."""

    def __getattr__(*args: Any) -> NoReturn:
        name = args[-1]
        advice = _ADVICE.get(name, f"see {instead}, whose signatures and numbers are NumPy's")
        message = f"tedsl.compat has no {owner}.{name}: {advice}"
        # `from ... import name` would replace an AttributeError, advice and all, by its own error.
        callers = (sys._getframe(1), sys._getframe(1).f_back)
        if name in _ADVICE and any(f and f.f_code.co_name == "_handle_fromlist" for f in callers):
            raise ImportError(message)
        raise MissingNameError(message)

    return __getattr__
