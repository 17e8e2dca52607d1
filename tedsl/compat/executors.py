"""The ways in which Relay ran a module. Each is `graph.build` here."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tedsl import graph
from tedsl.compat import nd
from tedsl.compat.missing import lacking
from tedsl.compat.relay_ops import translated
from tedsl.compat.runtime import Timing
from tedsl.compat.target import Target
from tedsl.compat.transform import PassContext
from tedsl.errors import ArgumentError


def _built(program: Any, target: Any, params: Any) -> Any:
    mod = translated(program)
    known = {param.name for param in mod["main"].params}
    arrays = {name: nd.as_numpy(value) for name, value in (params or {}).items() if name in known}
    return graph.build(mod, arrays or None, str(Target(target)), PassContext.current().opt_level)


def _as_nd(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [_as_nd(item) for item in value]
    return nd.NDArray(value) if isinstance(value, np.ndarray) else value


class Executor:
    def __init__(self, mod: graph.Module | None, target: Any, params: Any) -> None:
        self.mod, self.target, self.params = mod, target, params

    def evaluate(self, expr: Any = None) -> Any:
        """A callable for a function, by default main; or the value of any other expression."""
        if expr is None or isinstance(expr, graph.GlobalVar):
            if self.mod is None:
                raise ArgumentError("evaluate needs an expression, as the executor has no module")
            expr = self.mod["main" if expr is None else expr]
        is_function = isinstance(expr, graph.Function)
        is_main = self.mod is not None and self.mod.functions.get("main") is expr
        run = _built(self.mod if is_main else expr, self.target, self.params)

        def call(*args: Any, **named: Any) -> Any:
            named = {name: nd.as_numpy(value) for name, value in named.items()}
            return _as_nd(run(*nd.as_numpy(args), **named))

        return call if is_function else call()


def create_executor(
    kind: str = "debug",
    mod: Any = None,
    device: Any = None,
    target: Any = "llvm",
    params: Any = None,
    *,
    ctx: Any = None,
) -> Executor:
    return Executor(mod, target, params)


class Library:
    """What `relay.build` gives. `executable` is tedsl's own."""

    __getattr__ = lacking("Library", "its attribute executable")

    def __init__(self, executable: Any) -> None:
        self.executable = executable

    def __getitem__(self, name: str) -> Callable[..., Any]:
        return lambda *devices: self.executable

    def __iter__(self) -> Any:
        """The oldest form is `graph, lib, params = relay.build(...)`."""
        return iter(["", self, {}])

    def export_library(self, file_name: Any) -> None:
        self.executable.save(file_name)


def build(ir_mod: Any, target: Any = None, target_host: Any = None, *, params: Any = None) -> Any:
    return Library(_built(ir_mod, target, params))


class GraphModule:
    __getattr__ = lacking("GraphModule", "tedsl.graph.build")

    def __init__(self, module: Any) -> None:
        self.module, self._executable = self, module
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: list[Any] = []

    def set_input(self, key: Any = None, value: Any = None, **params: Any) -> None:
        """Weights that were given to `relay.build` may be given again, and are ignored."""
        names = self._executable.names
        if key is not None:
            name = names[key] if isinstance(key, int) else key
            if name not in names:
                raise ArgumentError(f"the graph has no input {key!r}, but: {', '.join(names)}")
            params[name] = value
        self._inputs |= {
            name: self._converted(name, params[name]) for name in names if name in params
        }

    def _converted(self, name: str, value: Any) -> np.ndarray:
        """A copy, in the dtype of the input, as TVM makes."""
        kernels = getattr(self._executable.run, "kernels", ())
        declared = [p.dtype for k in kernels[:1] for p in k.signature.inputs if p.name == name]
        return np.array(nd.as_numpy(value), *declared[:1])

    def run(self, **inputs: Any) -> None:
        self.set_input(**inputs)
        result = _as_nd(self._executable(self._inputs))
        self._outputs = result if isinstance(result, list) else [result]

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def get_output(self, index: int, out: Any = None) -> Any:
        if not 0 <= index < len(self._outputs):
            raise ArgumentError(f"there is no output {index}; has the graph been run?")
        return self._outputs[index] if out is None else out.copyfrom(self._outputs[index])

    def time_evaluator(self, func_name: str, dev: Any, **counts: Any) -> Callable[[], Timing]:
        return lambda: self.benchmark(dev, **{"number": 10, "repeat": 1, **counts})

    def benchmark(
        self, device: Any, *, repeat: int = 5, number: int = 5, min_repeat_ms: float = 0
    ) -> Timing:
        return Timing(self.run, number, repeat, min_repeat_ms)
