"""How names, sizes, types, attributes and patterns are written."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from tedsl import ir
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir.attrs import attr_key, frozen
from tedsl.graph.ir.data_types import Constructor
from tedsl.graph.ir.expr import Call, Expr, Var
from tedsl.graph.ir.patterns import Match, Pattern, PatternConstructor, PatternTuple, PatternVar
from tedsl.graph.ir.types import FuncType, TensorType, TupleType, Type, TypeCall, TypeVar
from tedsl.ir import dtypes
from tedsl.lang import Value

VERSION = 1
WORD = r"[A-Za-z_][A-Za-z0-9_?]*(?:\.[A-Za-z_][A-Za-z0-9_?]*)*"
NAMED_VALUES = {
    "true": True,
    "false": False,
    "none": None,
    "inf": float("inf"),
    "nan": float("nan"),
}
KEYWORDS = frozenset(
    [
        *("_", "Tensor", "data", "def", "else", "fn", "if", "let", "match", "match?", "size"),
        *("type", "weak", "with", *NAMED_VALUES, *dtypes.ALL),
    ]
)
INFIX = {"add": ("+", 1), "sub": ("-", 1), "mul": ("*", 2), "floordiv": ("//", 2), "mod": ("%", 2)}


def quoted(name: str, reserved: Iterable[str] = KEYWORDS) -> str:
    """A name as it is if it is one word, and else as a JSON string."""
    if re.fullmatch(WORD, name) and name not in reserved:
        return name
    return json.dumps(name, ensure_ascii=not name.isprintable())


def as_tuple(items: Iterable[str]) -> str:
    items = list(items)
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


class Spelling:
    """Writes the parts of one text, giving different things of one name different suffixes."""

    def __init__(self, type_names: Iterable[str] = ()) -> None:
        self.names: dict[Any, str] = {}
        self.counts = Counter(("type", name) for name in type_names)
        self.sizes: list[ir.Var] = []
        self.unclear: set[str] = set()
        """Names that stand for several constructors, or for an operator as well."""

    def _unique(self, item: Any, kind: str) -> str:
        if item not in self.names:
            self.counts[kind, item.name] += 1
            count = self.counts[kind, item.name]
            name = quoted(item.name)
            # Without a suffix, a size in quotes would read as a string.
            marked = count > 1 or (kind == "size" and name != item.name)
            self.names[item] = f"{name}'{count}" if marked else name
        return self.names[item]

    def forget_type_vars(self, type_names: Iterable[str]) -> None:
        """Start a definition, whose type variables are its own."""
        self.names = {k: name for k, name in self.names.items() if isinstance(k, ir.Var)}
        sizes = {key: count for key, count in self.counts.items() if key[0] == "size"}
        self.counts = Counter({**sizes, **{("type", name): 1 for name in type_names}})

    def var(self, variable: Var) -> str:
        return self.names.get(variable) or "%" + quoted(variable.name, ())

    def binder(self, variable: Var) -> str:
        annotation = variable.type_annotation
        return self.var(variable) + (f": {self.type(annotation)}" if annotation else "")

    def constructor(self, constructor: Constructor) -> str:
        owner = (
            f"{quoted(constructor.belong_to.name)}::" if constructor.name in self.unclear else ""
        )
        return owner + quoted(constructor.name)

    def size(self, size: ir.Expr) -> str:
        done: dict[ir.Node, tuple[str, int]] = {}
        for node in ir.walk(size):
            done[node] = self._term(node, [done[child] for child in node.children])
        return done[size][0]

    def _term(self, node: ir.Node, parts: list[tuple[str, int]]) -> tuple[str, int]:
        """The text of one node of a size, and how tightly it binds."""
        texts = [text for text, _ in parts]
        match node:
            case ir.Const(value, dtype):
                text = self.attr(value)
                return (text if dtype == dtypes.INDEX else f"{dtype}({text})"), 3
            case ir.Var():
                if node not in self.names:
                    self.sizes.append(node)
                return self._unique(node, "size"), 3
            case ir.Binary(op) if op in INFIX:
                sign, level = INFIX[op]
                left = texts[0] if parts[0][1] >= level else f"({texts[0]})"
                right = texts[1] if parts[1][1] > level else f"({texts[1]})"
                return f"{left} {sign} {right}", level
            case ir.Cast(_, dtype):
                return f"{dtype}({texts[0]})", 3
        return f"{getattr(node, 'op', type(node).__name__.lower())}({', '.join(texts)})", 3

    def attr(self, value: object) -> str:
        if isinstance(value, tuple):
            return as_tuple(map(self.attr, value))
        if isinstance(value, Value):
            return self.size(value.raw)
        if isinstance(value, str):
            return json.dumps(value, ensure_ascii=not value.isprintable())
        if isinstance(value, bool | None):
            return str(value).lower()
        return repr(value) if isinstance(value, int | float) else f"<{type(value).__name__}>"

    def attrs(self, attrs: Mapping[str, Any]) -> list[str]:
        return [f"{quoted(name, ())}={self.attr(value)}" for name, value in attrs.items()]

    def type(self, item: Type) -> str:
        match item:
            case TensorType(shape, dtype):
                sizes = [self.size(s.raw) if isinstance(s, Value) else repr(s) for s in shape]
                return f"Tensor[{as_tuple(sizes)}, {dtype}]"
            case TupleType(fields):
                return as_tuple(map(self.type, fields))
            case TypeCall(header, args):
                return quoted(header.name) + self.type_list(args)
            case FuncType(args, result):
                head = f"fn{self.type_list(item.type_params)}"
                return f"{head}({', '.join(map(self.type, args))}) -> {self.type(result)}"
            case TypeVar():
                return self._unique(item, "type")
        return "_"

    def type_list(self, types: tuple[Type, ...]) -> str:
        return f"[{', '.join(map(self.type, types))}]" if types else ""

    def pattern(self, pattern: Pattern) -> str:
        inner = [self.pattern(part) for part in pattern.patterns]
        if isinstance(pattern, PatternConstructor):
            return self.constructor(pattern.constructor) + (
                f"({', '.join(inner)})" if inner else ""
            )
        if isinstance(pattern, PatternTuple):
            return as_tuple(inner)
        return self.binder(pattern.var) if isinstance(pattern, PatternVar) else "_"

    def operator_call(self, call: Call, operand: Callable[[Expr], str]) -> str:
        """A call, without the attributes that would be filled in as they are."""
        defaults = {name: frozen(p.default) for name, p in call.op.parameters.items()}
        shown = {k: v for k, v in call.attrs.items() if attr_key(v) != attr_key(defaults[k])}
        if list(call.op.complete_attrs(len(call.args), shown)) != list(call.attrs):
            shown = dict(call.attrs)
        args = [
            self.attr(a.number) if isinstance(a, nodes.Literal) else operand(a) for a in call.args
        ]
        name = ("::" if call.op.name in self.unclear else "") + quoted(call.op.name)
        return f"{name}({', '.join(args + self.attrs(shown))})"

    def summary(self, node: Expr, types: Mapping[Expr, Type]) -> list[str]:
        """For an error: a line for the node, and one for each of its parts whose type is given."""
        parts = [(self.brief(child), child) for child in node.children]
        match node:
            case Call(op, args) if isinstance(op, Expr):
                head = f"{self.brief(op)}({', '.join(map(self.brief, args))})"
            case Call():
                head = self.operator_call(node, self.brief)
                parts = [(text, x) for text, x in parts if not isinstance(x, nodes.Literal)]
            case nodes.Function(params, body):
                head = f"fn({', '.join(map(self.var, params))})"
                head += f" -> {self.type(node.ret_type)}" if node.ret_type else ""
                parts = [("its body", body)]
            case nodes.If():
                head = "an if"
                parts = list(zip(("its condition", "then", "else"), node.children, strict=True))
            case Match(value, clauses):
                head = f"match {self.brief(value)}"
                parts = [
                    parts[0],
                    *((f"{self.pattern(c.pattern)} => ...", c.body) for c in clauses),
                ]
            case nodes.Let(variable, value):
                head, parts = f"let {self.var(variable)} = {self.brief(value)}", parts[:2]
            case nodes.TupleGetItem(value, index):
                head = f"{self.brief(value)}.{index}"
            case _:
                head = self.brief(node)
        return [head, *(f"{text}: {self.type(types[x])}" for text, x in parts if x in types)]

    def brief(self, node: Expr) -> str:
        match node:
            case Var():
                return self.var(node)
            case nodes.GlobalVar(name):
                return "@" + quoted(name, ())
            case Constructor():
                return self.constructor(node)
            case Call(op) if not isinstance(op, Call):
                return f"{self.brief(op) if isinstance(op, Expr) else op.name}(...)"
        return f"<{type(node).__name__.lower()}>"
