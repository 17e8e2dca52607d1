"""Drawing a module in Graphviz's language, with its fused groups, types and layouts."""

import itertools
from collections.abc import Iterator

from tedsl.graph.ir.expr import (
    Call,
    Constant,
    Expr,
    Function,
    Literal,
    TupleGetItem,
    Var,
    is_group_call,
    is_op_call,
)
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.traverse import post_order
from tedsl.graph.ir.types import TensorType, Type
from tedsl.graph.typing.infer import module_types
from tedsl.graph.typing.layouts import declared_layouts, has_layouts

_COLOURS = {"variable": "#d6e8fa", "constant": "#eeeeee", "transform": "#ffd9a8", "other": "white"}


def to_dot(mod: Module) -> str:
    """Each function is a box, and each fused group a shaded box in it. Transforms are orange."""
    lines, numbers = ["digraph {", '  node [shape=box, style="rounded,filled"];'], itertools.count()
    for name, types in module_types(mod).items():
        drawing = _Drawing(types, numbers)
        drawing.add(mod[name].children)
        lines += [f"  subgraph cluster_{next(numbers)} {{", f"    label={_quoted('@' + name)};"]
        lines += [f"    {line}" for line in (*drawing.lines, *drawing.edges)]
        lines.append("  }")
    return "\n".join([*lines, "}", ""])


def _quoted(*lines: str) -> str:
    """Lines of text as one string, in which Graphviz finds no escapes and no entities."""
    plain = ("".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines)
    escaped = (s.replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for s in plain)
    return '"' + "\\n".join(escaped) + '"'


class _Drawing:
    def __init__(self, types: dict[Expr, Type], numbers: Iterator[int]) -> None:
        self.types, self.numbers = types, numbers
        self.lines: list[str] = []
        self.edges: list[str] = []
        self.ids: dict[Expr, int] = {}
        self.layouts: dict[int, str] = {}

    def add(self, roots: tuple[Expr, ...]) -> None:
        groups = {n.op for n in post_order(*roots) if is_group_call(n)}
        for node in post_order(*roots, enter=lambda node: node not in groups):
            if is_group_call(node):
                self._group(node, node.op)
            else:
                self._node(node)

    def _group(self, call: Call, group: Function) -> None:
        self.ids.update(zip(group.params, map(self.ids.__getitem__, call.args), strict=True))
        self.lines.append(f"subgraph cluster_{next(self.numbers)} {{")
        self.lines.append('label=""; style="rounded,filled"; color="#9fcf9f"; fillcolor="#e8f5e8";')
        for node in post_order(group.body, enter=lambda node: node not in group.params):
            self._node(node)
        self.lines.append("}")
        self.ids[call] = self.ids[group.body]

    def _node(self, node: Expr) -> None:
        self.ids[node] = number = next(self.numbers)
        title, kind = _title(node)
        details = [] if isinstance(node, Literal) else [str(self.types[node])]
        if layout := self._layout(node):
            self.layouts[number] = layout
            details.append(layout)
        label = _quoted(title, *details)
        self.lines.append(f'n{number} [label={label}, fillcolor="{_COLOURS[kind]}"];')
        self.edges += [f"n{self.ids[child]} -> n{number};" for child in node.children]

    def _layout(self, node: Expr) -> str | None:
        """What the attributes say or, for an operator that names none, what it is given."""
        if not is_op_call(node) or not isinstance(result := self.types[node], TensorType):
            return None
        if node.op.name == "layout_transform":
            return node.attrs["dst_layout"]
        if has_layouts(node):
            return declared_layouts(node)[1].name
        for arg in node.args:
            given = self.types[arg]
            if isinstance(given, TensorType) and given.head()[0] == result.head()[0]:
                return None if node.op.name == "transpose" else self.layouts.get(self.ids[arg])
        return None


def _title(node: Expr) -> tuple[str, str]:
    if isinstance(node, Var):
        return f"%{node.name}", "variable"
    if isinstance(node, Constant):
        return str(node.data[()]) if node.data.ndim == 0 else "constant", "constant"
    if is_op_call(node):
        return node.op.name, "transform" if node.op.name == "layout_transform" else "other"
    if isinstance(node, TupleGetItem):
        return f"field {node.index}", "other"
    return getattr(node, "name", type(node).__name__.lower()), "other"
