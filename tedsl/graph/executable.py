"""`graph.build`, and the callable that it gives."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from tedsl.codegen.target import Cpu, parse_target
from tedsl.errors import DTypeError
from tedsl.graph import keeping
from tedsl.graph.compiler.nested import leaves, map_leaves, unpacked
from tedsl.graph.compiler.region import Region, fill
from tedsl.graph.expr import (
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
from tedsl.graph.infer import infer_type, type_of
from tedsl.graph.module import Module, as_module
from tedsl.graph.passes.bind import bind_params
from tedsl.graph.passes.eliminate import inline_lets
from tedsl.graph.passes.fuse import open_groups
from tedsl.graph.passes.pipeline import check_opt_level
from tedsl.graph.regions import compile_region
from tedsl.graph.traverse import post_order, substitute
from tedsl.graph.types import TensorType, Type
from tedsl.runtime.archive import Storable


class Executable(Storable):
    """A compiled graph. Several threads may call it at once.

    Give it an array for each parameter: by position, by name, or in one mapping from names. It
    returns new arrays, in tuples as the graph's result is, or fills those that are given as `out`.
    """

    def __init__(
        self,
        run: Callable[..., Any],
        names: Sequence[str],
        inputs: Sequence[Any] | None = None,
        result: Any = None,
    ) -> None:
        """If `run` is a `Region`, `inputs` and `result` show its tuples, with "" for each array."""
        self.run, self.names, self._inputs, self._result = run, tuple(names), inputs, result
        self._takes_tuples = any(inputs or ()) or () in (inputs or ())
        self._gives_tuples = any(isinstance(field, tuple) for field in result or ())

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        if named or len(args) != len(self.names) or (args and isinstance(args[0], Mapping)):
            args = self._by_position(args, named)
        if self._inputs is None:
            result = self.run(*args)
            if out is not None:
                fill(_matched(out, map_leaves(lambda _: "", result), "out"), leaves(result))
            return result if out is None else out
        if self._takes_tuples:
            args = tuple(leaves(list(map(_matched, args, self._inputs, self.names))))
        if out is not None:
            self.run(*args, out=_matched(out, self._result, "out"))
            return out
        if not self._gives_tuples:
            return self.run(*args)
        arrays = iter(self.run(*args))
        return map_leaves(lambda _: next(arrays), self._result)

    def _by_position(self, args: tuple[Any, ...], named: Mapping[str, Any]) -> tuple[Any, ...]:
        if len(args) == 1 and isinstance(args[0], Mapping):
            named, args = {**args[0], **named}, args[1:]
        rest = self.names[len(args) :]
        if len(args) > len(self.names):
            problem = f"got {len(args)} arguments"
        elif stray := [name for name in named if name not in rest]:
            twice = stray[0] in self.names
            problem = f"got {stray[0]!r} {'twice' if twice else 'as well'}"
        elif missing := [name for name in rest if name not in named]:
            problem = f"got no {', '.join(map(repr, missing))}"
        elif len(named) < len(rest):
            problem = "two of them have one name; pass them by position"
        else:
            return (*args, *(named[name] for name in rest))
        raise DTypeError(f"the graph takes the arguments ({', '.join(self.names)}), but {problem}")

    def as_data(self) -> dict[str, Any]:
        data = {"kind": "graph", "names": self.names}
        if not isinstance(self.run, Region):
            return {**data, "machine": keeping.machine_as_data(self.run)}
        return {**data, "region": self.run.as_data(), "tuples": [self._inputs, self._result]}

    @classmethod
    def from_data(
        cls, data: Mapping[str, Any], make_kernel: keeping.KernelMaker, target: str = "llvm"
    ) -> Self:
        if "machine" in data:
            machine = keeping.machine_from_data(data["machine"], make_kernel, target)
            return cls(machine, data["names"])
        tuples = map_leaves(lambda _: "", data["tuples"])
        return cls(Region.from_data(data["region"], make_kernel), data["names"], *tuples)

    def __repr__(self) -> str:
        return f"<Executable ({', '.join(self.names)})>"


def _matched(value: Any, structure: Any, name: str) -> list[Any]:
    """The arrays in a value that must have the tuples of `structure`."""
    if not isinstance(structure, tuple):
        if isinstance(value, tuple | list):
            raise DTypeError(f"{name} must be one array, but got a {type(value).__name__}")
        return [value]
    if not isinstance(value, tuple | list) or len(value) != len(structure):
        given = f"{len(value)}" if isinstance(value, tuple | list) else f"a {type(value).__name__}"
        raise DTypeError(f"{name} must be a tuple of {len(structure)} values, but got {given}")
    fields = enumerate(zip(value, structure, strict=True))
    return [array for n, (field, part) in fields for array in _matched(field, part, f"{name}[{n}]")]


def build(
    mod_or_function: Module | Expr,
    params: Mapping[str, Any] | None = None,
    target: str | Cpu = "llvm",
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
    cpu, mod = parse_target(target), as_module(mod_or_function).reachable()
    if params is not None:
        mod = bind_params(mod, params)
    options = cpu, opt_level, log
    return keeping.cached(Executable, mod["main"], *options, lambda: _compiled(mod, *options))


def _compiled(mod: Module, cpu: Cpu, opt_level: int, log: Any) -> Executable:
    mod = infer_type(mod)
    names = [param.name for param in mod["main"].params]
    if not _is_straight_line(main := open_groups(mod["main"])):
        from tedsl.graph.vm import VirtualMachine

        return Executable(VirtualMachine(mod, cpu, opt_level, log), names)
    flat, inputs, result = _flattened(inline_lets(main))
    return Executable(compile_region(flat, cpu, opt_level, log), names, inputs, result)


def _is_straight_line(function: Any) -> bool:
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

    def fields(type: Any, name: str) -> Any:
        if isinstance(type, Type):
            return Var(name, type)
        return tuple(fields(part, f"{name}[{n}]") for n, part in enumerate(type))

    trees = [fields(unpacked(type_of(param)), param.name) for param in function.params]
    body = substitute(function.body, dict(zip(function.params, map(as_expr, trees), strict=True)))
    inputs, result = map_leaves(lambda _: "", (trees, unpacked(type_of(body))))
    return Function(leaves(trees), body, function.ret_type), list(inputs), result
