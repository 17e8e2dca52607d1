"""`graph.build`: a module as one compiled region or, with control flow, as a machine of several."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from tedsl.errors import DTypeError
from tedsl.graph.backend.compiling import Options
from tedsl.graph.driver.caching import cached
from tedsl.graph.driver.regions import cached_region, compile_region
from tedsl.graph.errors import GraphError
from tedsl.graph.ir.expr import (
    Constant,
    Expr,
    Function,
    Let,
    Tuple,
    TupleGetItem,
    Var,
    as_expr,
    is_op_call,
)
from tedsl.graph.ir.fingerprint import digest_of
from tedsl.graph.ir.module import Module, as_module
from tedsl.graph.ir.traverse import post_order, substitute
from tedsl.graph.ir.types import TensorType, unpacked
from tedsl.graph.passes.bind import bind_params
from tedsl.graph.passes.eliminate import inline_lets
from tedsl.graph.passes.fuse import open_groups
from tedsl.graph.passes.pipeline import check_opt_level
from tedsl.graph.runtime.executable import Executable, Runner, default_output_names
from tedsl.graph.runtime.region import KernelMaker, Region
from tedsl.graph.text.parser import parse
from tedsl.graph.typing.infer import infer_type, type_of
from tedsl.graph.vm.machine import VirtualMachine
from tedsl.ir.lifetimes import compiling
from tedsl.lang.nested import leaves, map_leaves, map_with_paths
from tedsl.target import Target, parse_target


def build(
    mod_or_function: Module | Expr,
    params: Mapping[str, Any] | None = None,
    target: str | Target = "llvm",
    opt_level: int = 3,
    log: Any = None,
) -> Executable:
    """Compile a function, or the main function of a module.

    `params` gives arrays for some parameters, by name. They are copied and become constants, which
    can be folded and packed. `opt_level` is 0 to 3; at 0, each operator runs alone, as written.

    >>> import numpy as np
    >>> from tedsl import graph
    >>> x, w = graph.var("x", (graph.Any(), 2)), graph.var("w", (1, 2))
    >>> layer = graph.Function([x, w], graph.nn.relu(graph.nn.dense(x, w)))
    >>> run = graph.build(layer, params={"w": np.array([[1, -1]], "float32")})
    >>> run(x=np.array([[5, 2], [2, 5]], "float32")).tolist()
    [[3.0], [0.0]]
    """
    if not isinstance(mod_or_function, Module | Expr):
        kind = type(mod_or_function).__name__
        raise DTypeError(f"graph.build takes a module or a function, but got {kind}")
    check_opt_level(opt_level)
    options, mod = Options(parse_target(target), opt_level, log), as_module(mod_or_function)
    if params is not None:
        mod = bind_params(mod.reachable(), params)
    return build_with(mod, options)


def build_with(mod: Module, options: Options) -> Executable:
    """`build`, for callers within tedsl."""
    mod = mod.reachable()
    return cached(Executable, mod["main"], options, lambda: _compiled(mod, options))


@compiling()
def _compiled(mod: Module, options: Options) -> Executable:
    mod = infer_type(mod)
    if not _is_straight_line(main := open_groups(mod["main"])):
        compile = partial(cached_region, options=options)
        return _executable(VirtualMachine(mod, compile, options.opt_level), mod["main"])
    flat, inputs, result = _flattened(inline_lets(main))
    return _executable(compile_region(flat, options), mod["main"], inputs, result)


def _executable(run: Runner, main: Function, inputs: Any = None, result: Any = None) -> Executable:
    draws = bool(main.attrs.get("draws"))  # Then its last parameter is the seed.
    names = [param.name for param in main.params[: -1 if draws else None]]
    hint = str(main.attrs.get("size_hint", ""))
    return Executable(run, names, inputs, result, _output_names(main), hint, draws)


def _output_names(main: Function) -> tuple[str, ...]:
    """Those of the attribute `output_names`, which an importer sets."""
    assert main.ret_type
    default = default_output_names(unpacked(main.ret_type))
    names = main.attrs.get("output_names", default)
    is_list = isinstance(names, tuple) and all(isinstance(name, str) for name in names)
    if not is_list or len(names) != len(default):
        raise GraphError(f"output_names must list {len(default)} strings, but is {names!r}")
    return tuple(names)


def machine_from_data(data: Mapping[str, Any], make_kernel: KernelMaker, target: str) -> Executable:
    """A saved graph with control flow. Regions that another release cut otherwise are compiled."""
    machine = data["machine"]
    saved, opt_level = dict(machine["regions"]), machine["opt_level"]

    def code_of(region: Function) -> Region:
        if (digest := digest_of(region)) and digest in saved:
            return Region.from_data(saved[digest], make_kernel)
        return cached_region(region, Options(parse_target(target), opt_level))

    run = VirtualMachine(parse(machine["text"].decode()), code_of, opt_level)
    return _executable(run, run.mod["main"])


def _is_straight_line(function: Expr) -> bool:
    def is_plain(node: Expr) -> bool:
        if isinstance(node, Let):
            # An annotation that says more than its value's type has to be checked at run time.
            return not isinstance(node.value, Function) and type_of(node.value) == type_of(node.var)
        if isinstance(node, Var):
            return all(isinstance(part, TensorType) for part in leaves(unpacked(type_of(node))))
        return is_op_call(node) or isinstance(node, Constant | Tuple | TupleGetItem)

    return all(map(is_plain, post_order(*function.children)))


def _flattened(function: Function) -> tuple[Function, list[Any], Any]:
    """The function with tensors for parameters, and the tuples of its parameters and result."""
    trees = tuple(
        map_with_paths(lambda type, path: Var(path, type), unpacked(type_of(param)), param.name)
        for param in function.params
    )
    body = substitute(function.body, dict(zip(function.params, map(as_expr, trees), strict=True)))
    inputs, result = map_leaves(lambda _: "", (trees, unpacked(type_of(body))))
    return Function(leaves(trees), body, function.ret_type), list(inputs), result
