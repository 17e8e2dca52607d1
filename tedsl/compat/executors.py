"""The ways in which Relay ran a module. Each is `graph.build` here."""

import io
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np

from tedsl import graph
from tedsl.compat import nd
from tedsl.compat.containers import from_tvm, to_tvm
from tedsl.compat.layout_hooks import with_registered_layouts
from tedsl.compat.missing import lacking
from tedsl.compat.relay_ops import translated
from tedsl.compat.target import Target
from tedsl.compat.timing import Timing
from tedsl.compat.transform import PassContext
from tedsl.errors import ArgumentError
from tedsl.graph.ir.module import data_types
from tedsl.graph.ir.traverse import substitute

Arrays = Mapping[str, nd.NDArray | np.ndarray]
Program: TypeAlias = graph.Module | graph.Expr


def bind(expr: graph.Expr, binds: Mapping[graph.Var, Any]) -> graph.Expr:
    """Replace variables. A function loses those among its parameters, and gains new free ones."""
    values = {
        var: value
        if isinstance(value, graph.Expr)
        else graph.const(from_tvm(value, var.type_annotation))
        for var, value in binds.items()
    }
    if not isinstance(expr, graph.Function):
        return substitute(expr, values)
    kept, body = [p for p in expr.params if p not in values], substitute(expr.body, values)
    known = {*kept, *graph.free_vars(expr)}
    new = [var for var in graph.free_vars(body) if var not in known]
    return graph.Function([*kept, *new], body, expr.ret_type, expr.type_params, expr.attrs)


def bind_params_by_name(func: graph.Function, params: Arrays) -> graph.Expr:
    return bind(func, {var: params[var.name] for var in func.params if var.name in params})


class Library:
    """What `relay.build` gives. `executable` is tedsl's own."""

    __getattr__ = lacking("Library", "its attribute executable")

    def __init__(self, executable: graph.Executable, mod: graph.Module | None = None) -> None:
        self.executable, self._mod = executable, mod

    def __getitem__(self, name: str) -> Callable[..., "Library"]:
        return lambda *devices: self

    def __iter__(self) -> Iterator[object]:
        """The oldest form is `graph, lib, params = relay.build(...)`."""
        return iter([self.get_json(), self, self.get_params()])

    def __call__(self, /, *args: object, **named: object) -> Any:
        types, names = self.input_types(), self.executable.names
        given = [
            from_tvm(x, types.get(names[n]) if names[n:] else None) for n, x in enumerate(args)
        ]
        named = {name: from_tvm(value, types.get(name)) for name, value in named.items()}
        found = data_types(self._mod).values() if self._mod else ()
        constructors = {c.name: c for data in found for c in data.constructors}
        return to_tvm(self.executable(*given, **named), constructors)

    def input_types(self) -> dict[str, graph.Type | None]:
        """Of a loaded library, the dtypes are known only if it has no control flow."""
        if self._mod is not None:
            return {param.name: param.type_annotation for param in self._mod["main"].params}
        kernels = getattr(self.executable.run, "kernels", ())
        inputs = [param for kernel in kernels[:1] for param in kernel.signature.inputs]
        return {param.name: graph.TensorType((), param.dtype) for param in inputs}

    def get_json(self) -> str:
        """The graph and the weights are part of the library."""
        return ""

    get_graph_json = get_json

    def get_params(self) -> Arrays:
        return {}

    def get_lib(self) -> "Library":
        return self

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        self.executable.save(file_name)


def _built(program: Program, target: str | Target | None, params: Arrays | None) -> Library:
    mod, opt_level = graph.passes.infer_type(translated(program)), PassContext.current().opt_level
    mod = with_registered_layouts(mod) if opt_level >= 3 else mod
    types = {param.name: param.type_annotation for param in mod["main"].params}
    arrays = {name: from_tvm(x, types[name]) for name, x in (params or {}).items() if name in types}
    return Library(graph.build(mod, arrays or None, str(Target(target)), opt_level), mod)


def build(
    ir_mod: Program | None = None,
    target: str | Target | None = None,
    target_host: str | Target | None = None,
    executor: object = None,
    *settings: object,
    params: Arrays | None = None,
    mod: Program | None = None,
    mod_name: str = "default",
) -> Library:
    """Early versions say `mod`, and take `params` fourth. Later ones take it eighth."""
    if (program := mod if ir_mod is None else ir_mod) is None:
        raise ArgumentError("relay.build needs a module or a function")
    by_position = [each for each in (executor, *settings) if isinstance(each, Mapping)]
    return _built(program, target, by_position[0] if by_position else params)


class Executor:
    def __init__(self, mod: graph.Module | None, target: str | Target, params: Arrays | None):
        self.mod, self.target, self.params = mod, target, params

    def evaluate(self, expr: Any = None, binds: Mapping[graph.Var, Any] | None = None) -> Any:
        """A callable for a function, by default main; or the value of any other expression."""
        if expr is None or isinstance(expr, graph.GlobalVar):
            if self.mod is None:
                raise ArgumentError("evaluate needs an expression, as the executor has no module")
            expr = self.mod["main" if expr is None else expr]
        expr = bind(expr, binds) if binds else expr
        is_main = self.mod is not None and self.mod.functions.get("main") is expr
        program: Any = self.mod if is_main else expr
        run = _built(program, self.target, self.params)
        return run if isinstance(expr, graph.Function) else run()


def create_executor(
    kind: str = "debug",
    mod: graph.Module | None = None,
    device: nd.Device | None = None,
    target: str | Target = "llvm",
    params: Arrays | None = None,
    *,
    ctx: nd.Device | None = None,
) -> Executor:
    return Executor(mod, target, params)


def save_param_dict(params: Arrays) -> bytes:
    """An .npz file's bytes."""
    file = io.BytesIO()
    np.savez(file, **{f"{name}.": nd.as_numpy(value) for name, value in params.items()})
    return file.getvalue()


def load_param_dict(param_bytes: bytes) -> dict[str, nd.NDArray]:
    with np.load(io.BytesIO(param_bytes)) as arrays:
        return {name.removesuffix("."): nd.array(arrays[name]) for name in arrays}


class GraphModule:
    __getattr__ = lacking("GraphModule", "tedsl.graph.build")

    def __init__(self, module: Library | graph.Executable) -> None:
        self.module = self
        self._library = module if isinstance(module, Library) else Library(module)
        self._names, self._types = self._library.executable.names, self._library.input_types()
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: list[Any] = []

    def _name_of(self, key: int | str) -> str:
        name = dict(enumerate(self._names)).get(key) if isinstance(key, int) else key
        if name is None or name not in self._names:
            raise ArgumentError(f"the graph has no input {key!r}, but: {', '.join(self._names)}")
        return name

    def set_input(
        self, key: int | str | None = None, value: object = None, **params: object
    ) -> None:
        """Weights that were given to `relay.build` may be given again, and are ignored."""
        if key is not None:
            params[self._name_of(key)] = value
        for name in params.keys() & self._names:
            self._inputs[name] = np.array(from_tvm(params[name], self._types.get(name)))

    def load_params(self, params_bytes: bytes) -> None:
        self.set_input(None, None, **load_param_dict(params_bytes))

    def get_num_inputs(self) -> int:
        return len(self._names)

    def get_input(self, index: int | str) -> nd.NDArray:
        if (name := self._name_of(index)) not in self._inputs:
            raise ArgumentError(f"the input {name!r} has not been set")
        return nd.NDArray(self._inputs[name])

    def run(self, **inputs: object) -> None:
        self.set_input(None, None, **inputs)
        result = self._library.executable(self._inputs)
        self._outputs = [to_tvm(x, {}) for x in (result if isinstance(result, tuple) else [result])]

    def get_num_outputs(self) -> int:
        return len(self._outputs)

    def get_output(self, index: int, out: nd.NDArray | None = None) -> Any:
        if not 0 <= index < len(self._outputs):
            raise ArgumentError(f"there is no output {index}; has the graph been run?")
        return self._outputs[index] if out is None else out.copyfrom(self._outputs[index])

    def __getitem__(self, name: str) -> Callable[..., Any]:
        method: Callable[..., Any] = getattr(self, name)
        return method

    def time_evaluator(
        self,
        func_name: str,
        dev: nd.Device | None = None,
        number: int = 10,
        repeat: int = 1,
        min_repeat_ms: float = 0,
        *,
        ctx: nd.Device | None = None,
    ) -> Callable[[], Timing]:
        return lambda: Timing(self.run, number, repeat, min_repeat_ms)

    def benchmark(
        self, device: nd.Device, *, repeat: int = 5, number: int = 5, min_repeat_ms: float = 0
    ) -> Timing:
        return Timing(self.run, number, repeat, min_repeat_ms)
