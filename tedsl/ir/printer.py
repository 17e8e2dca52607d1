"""Nodes as the Python that a person would have written, in the user's names."""

import keyword
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from tedsl.arrays import numpy_dtype, standard
from tedsl.ir import dtypes
from tedsl.ir.expr import (
    TRUE,
    ZERO,
    Binary,
    Buffer,
    Cast,
    Checked,
    Compare,
    Const,
    DataSize,
    Expr,
    Failure,
    Load,
    Range,
    Reduced,
    Reinterpret,
    Select,
    Unary,
    Var,
)
from tedsl.ir.highlight import highlighted as highlighted
from tedsl.ir.intrinsics import CallIntrinsic
from tedsl.ir.node import Node
from tedsl.ir.stmt import (
    NOTHING,
    Allocate,
    Atomic,
    Barrier,
    Block,
    Check,
    For,
    If,
    Invoke,
    Launch,
    Let,
    Prefetch,
    Program,
    Shuffle,
    Stmt,
    Store,
    Timed,
    Views,
    block,
)
from tedsl.ir.traverse import Recursive, unwind, walk

# Python's precedences, loosest first.
_TERNARY, _OR, _AND, _NOT, _COMPARE = range(5)
_BOR, _XOR, _BAND, _SHIFT, _SUM, _TERM, _SIGN, _ATOM = range(5, 13)
_INFIX = {
    "add": ("+", _SUM),
    "sub": ("-", _SUM),
    "mul": ("*", _TERM),
    "fused_mul": ("*", _TERM),
    "div": ("/", _TERM),
    "floordiv": ("//", _TERM),
    "mod": ("%", _TERM),
    "and": ("&", _BAND),
    "or": ("|", _BOR),
    "xor": ("^", _XOR),
    "shl": ("<<", _SHIFT),
    "shr": (">>", _SHIFT),
}
_LOGICAL = {"and": ("and", _AND), "or": ("or", _OR)}
_RELATIONS = {"lt": "<", "le": "<=", "eq": "==", "ne": "!="}
_MIRRORED = {**_RELATIONS, "lt": ">", "le": ">="}
_LONG_LINE, _LONG_PART = 120, 30
_LONGEST = 100_000  # Shared subexpressions would otherwise print exponentially long.
_BRIEF_NODES, _BRIEF_LENGTH = 120, 500


class Names:
    """Distinct Python identifiers, as close to the wanted names as possible."""

    def __init__(self, reserved: Iterable[str] = ()) -> None:
        self._given: dict[object, str] = {}
        self._taken = set(reserved)

    def of(self, thing: object, wanted: str) -> str:
        if thing not in self._given:
            stem = re.sub(r"\W+", "_", wanted)
            if not stem.isidentifier() or keyword.iskeyword(stem):
                stem = "_" + "".join(c for c in stem if f"_{c}".isidentifier())
            name, count = stem, 1
            while name in self._taken:
                count += 1
                name = f"{stem}_{count}"
            self._given[thing] = name
            self._taken.add(name)
        return self._given[thing]

    @contextmanager
    def scope(self, *things: object) -> Iterator[None]:
        """Free the names of `things` afterwards."""
        yield
        for thing in things:
            self._taken.discard(self._given.pop(thing, ""))


def _repeated(values: Sequence[Expr]) -> list[Expr]:
    """The parts used twice that may be worked out first, as no condition protects their reads."""
    parts = [x for x in walk(*values, enter=lambda x: isinstance(x, Expr)) if isinstance(x, Expr)]
    uses = Counter([*values, *(child for part in parts for child in part.children)])
    certain: set[Node] = set(values)
    for part in reversed(parts):
        if part in certain:
            certain.update(
                [part.condition] if isinstance(part, Select | Checked) else part.children
            )
    return [
        part
        for part in parts
        if uses[part] > 1 and not isinstance(part, Var) and (part in certain or not part.reads)
    ]


class _Printer:
    def __init__(self) -> None:
        self.names = Names()
        self.named: dict[Expr, str] = {}
        self.lines: list[str] = []
        self.budget = _LONGEST

    def name(self, thing: Var | Buffer) -> str:
        return self.names.of(thing, thing.name)

    def text(self, *exprs: Expr) -> str:
        self.budget = _LONGEST
        return unwind(self.listed(exprs))

    def listed(self, exprs: Iterable[Expr]) -> Recursive[str]:
        parts = []
        for expr in exprs:
            parts.append((yield self.operand(expr, _TERNARY)))
        return ", ".join(parts)

    def operand(self, expr: Expr, needed: int) -> Recursive[str]:
        self.budget -= 1
        text, precedence = (yield self.expr(expr)) if self.budget > 0 else ("...", _ATOM)
        return str(text) if precedence >= needed else f"({text})"

    def expr(self, expr: Expr) -> Recursive[tuple[str, int]]:
        match expr:
            case _ if expr in self.named:
                return self.named[expr], _ATOM
            case Const(value, dtype):
                text = str(standard(np.array(value, numpy_dtype(dtype)))[()])
                return text, _SIGN if text.startswith("-") else _ATOM
            case Var():
                return self.name(expr), _ATOM
            case Load(buffer, indices):
                return f"{self.name(buffer)}[{(yield self.listed(indices)) or '()'}]", _ATOM
            case Binary(op, a, b) if op in _INFIX:
                sign, level = (expr.dtype == dtypes.BOOL and _LOGICAL.get(op)) or _INFIX[op]
                left, right = (yield self.operand(a, level)), (yield self.operand(b, level + 1))
                return f"{left} {sign} {right}", level
            case Compare(op, a, b):
                signs, a, b = (_MIRRORED, b, a) if isinstance(a, Const) else (_RELATIONS, a, b)
                left, right = (yield self.operand(a, _BOR)), (yield self.operand(b, _BOR))
                return f"{left} {signs[op]} {right}", _COMPARE
            case Unary("not", a) if a.dtype == dtypes.BOOL:
                return f"not {(yield self.operand(a, _NOT))}", _NOT
            case Unary("neg" | "not" as op, a):
                return ("-" if op == "neg" else "~") + (yield self.operand(a, _SIGN)), _SIGN
            case Select(condition, a, b):
                taken, test = (yield self.operand(a, _OR)), (yield self.operand(condition, _OR))
                return f"{taken} if {test} else {(yield self.operand(b, _TERNARY))}", _TERNARY
            case Reduced():
                return (yield self.reduced(expr)), _ATOM
            case Reinterpret(value, dtype):
                return f"reinterpret({(yield self.listed([value]))}, {dtype})", _ATOM
            case Binary(function, a, b):
                arguments: tuple[Expr, ...] = (a, b)
            case Unary(function, a) | Cast(a, function):
                arguments = (a,)
            case Checked(condition, _, value):
                function, arguments = "checked", (condition, value)
            case DataSize(value):
                function, arguments = "size", (value,)
        return f"{function}({(yield self.listed(arguments))})", _ATOM

    def reduced(self, expr: Reduced) -> Recursive[str]:
        reduction = expr.reduction
        with self.names.scope(*reduction.bound):
            items = reduction.sources or reduction.step
            text = yield self.listed(items)
            text = f"({text})" if len(items) > 1 else text
            for each in reduction.ranges:
                text += f" for {self.name(each.var)} in range({(yield self.bounds(each))})"
            if reduction.where is not TRUE:
                text += f" if {(yield self.operand(reduction.where, _OR))}"
            if not reduction.operands:
                text = f"({text})"
                for var, init in zip(reduction.state, reduction.init, strict=True):
                    text += f", {self.name(var)}={(yield self.listed([init]))}"
            if reduction.until:
                text += f", until={(yield self.listed(reduction.until))}"
        return f"{reduction.name}({text})" + (f"[{expr.index}]" if len(items) > 1 else "")

    def bounds(self, loop: Range | For) -> Recursive[str]:
        return self.listed([loop.stop] if loop.start is ZERO else [loop.start, loop.stop])

    def message(self, failure: Failure) -> str:
        parts = [
            p.replace("{", "{{").replace("}", "}}") if isinstance(p, str) else f"{{{self.text(p)}}}"
            for p in failure.message
        ]
        return f"{failure.error}(f{''.join(parts)!r})"

    def line(self, depth: int, text: str) -> None:
        self.lines.append("    " * depth + text)

    def suite(self, head: str, body: Stmt, depth: int) -> Recursive[None]:
        self.line(depth, f"{head}:")
        if body is NOTHING:
            self.line(depth + 1, "pass")
        yield self.stmt(body, depth + 1)

    def assignment(self, store: Store) -> str:
        match store:
            case Store((target,), (Binary("add" | "mul" as op, old, value),)) if old is target:
                return f"{self.text(target)} {_INFIX[op][0]}= {self.text(value)}"
        return f"{self.text(*store.targets)} = {self.text(*store.values)}"

    def store(self, store: Store, depth: int) -> None:
        """If it would be a long line, the long parts that it repeats get lines of their own."""
        shared = _repeated(store.values) if len(self.assignment(store)) > _LONG_LINE else []
        with self.names.scope(*shared):
            for part in shared:
                if len(text := self.text(part)) > _LONG_PART:
                    self.named[part] = self.names.of(part, "t")
                    self.line(depth, f"{self.named[part]} = {text}")
            self.line(depth, self.assignment(store))
        self.named.clear()

    def stmt(self, stmt: Stmt, depth: int) -> Recursive[None]:
        match stmt:
            case Block(stmts):
                for each in stmts:
                    yield self.stmt(each, depth)
            case For(var, _, _, body, kind):
                with self.names.scope(var):
                    head = f"for {self.name(var)} in {kind.value}({unwind(self.bounds(stmt))})"
                    yield self.suite(head, body, depth)
            case If(condition, then, otherwise):
                yield self.suite(f"if {self.text(condition)}", then, depth)
                if otherwise is not NOTHING:
                    yield self.suite("else", otherwise, depth)
            case Atomic():
                self.line(depth, f"with atomic: {self.assignment(stmt)}")
            case Store():
                self.store(stmt, depth)
            case Launch(body):
                yield self.suite("with launch()", body, depth)
            case Barrier():
                self.line(depth, "barrier()")
            case Shuffle(target, source, distance):
                self.line(depth, f"{self.text(target)} = shuffle({self.text(source)}, {distance})")
            case Let(var, value, body):
                self.line(depth, f"{self.name(var)} = {self.text(value)}")
                yield self.stmt(body, depth)
            case Allocate(buffer, shape, body, scope):
                with self.names.scope(buffer):
                    sizes = self.text(*shape) + "," * (len(shape) == 1)
                    made = f"{scope or 'empty'}(({sizes}), {buffer.dtype})"
                    self.line(depth, f"{self.name(buffer)} = {made}")
                    yield self.stmt(body, depth)
            case Views(views, body):
                for view in views:
                    place = f"{self.name(view.base)}, {self.text(view.offset)}"
                    self.line(depth, f"{self.name(view.buffer)} = view({place})")
                yield self.stmt(body, depth)
            case Check(condition, failure, routine=False):
                self.line(depth, f"assert {self.text(condition)}, {self.message(failure)}")
            case Prefetch(element):
                self.line(depth, f"prefetch({self.text(element)})")
            case Invoke(callee, buffers, scalars):
                given = ", ".join([*map(self.name, buffers), *map(self.text, scalars)])
                self.line(depth, f"{self.names.of(callee, callee.name)}({given})")
            case CallIntrinsic(intrinsic, blocks):
                name = self.names.of(intrinsic, intrinsic.name)
                self.line(depth, f"{name}({self.text(*blocks)})")
            case Timed(counter, body):
                yield self.suite(f"with timer({self.text(counter)})", body, depth)


def show(node: Node) -> str:
    """An expression or statement as text."""
    printer = _Printer()
    if isinstance(node, Expr):
        return printer.text(node)
    if isinstance(node, Stmt):
        unwind(printer.stmt(node, 0))
        return "\n".join(printer.lines)
    fields = ", ".join(map(repr, node._fields().values()))
    return f"{type(node).__name__}({fields})"


def brief(node: Node) -> str:
    """`show`, but an expression fits in a message: `...` stands for its deepest parts."""
    if not isinstance(node, Expr):
        return show(node)
    printer = _Printer()
    shown: set[Node] = set()
    level: list[Node] = [node]
    room = _BRIEF_NODES
    while level and len(level) <= room:
        shown.update(level)
        room -= len(level)
        level = [child for part in level for child in part.children]
    hidden = (x for x in level if isinstance(x, Expr) and x.children and x not in shown)
    printer.named = dict.fromkeys(hidden, "...")
    printer.budget = 2 * _BRIEF_NODES
    text = unwind(printer.listed([node]))
    return text if len(text) <= _BRIEF_LENGTH else text[:_BRIEF_LENGTH] + "..."


def show_program(program: Program) -> str:
    """A program as a function definition."""
    printer = _Printer()
    names = [printer.name(param) for param in program.params]
    params = [
        f"{name}: {p.dtype}"
        + (f"[{printer.text(*p.shape) or '()'}]" if isinstance(p, Buffer) else "")
        for name, p in zip(names, program.params, strict=True)
    ]
    head = f"def {Names().of(program, program.name)}({', '.join(params)})"
    body = block([*(check for check in program.requirements if not check.routine), program.body])
    unwind(printer.suite(head, body, 0))
    return "\n".join(printer.lines)
