"""Reading a module from text. docs/graph-text.md has the grammar."""

from collections.abc import Hashable
from typing import Any

from tedsl import lang
from tedsl.errors import DTypeError
from tedsl.graph.ir import expr as nodes
from tedsl.graph.ir import patterns
from tedsl.graph.ir.data_types import Constructor, TypeData
from tedsl.graph.ir.expr import Call, Expr, Function, GlobalVar, Var
from tedsl.graph.ir.module import Module
from tedsl.graph.ir.patterns import Match
from tedsl.graph.ir.spelling import KEYWORDS, VERSION
from tedsl.graph.ops.registry import get_op
from tedsl.graph.text.reading import Reader
from tedsl.graph.text.tokens import Token
from tedsl.ir import Recursive, dtypes, unwind

DEEPEST_VALUE = 1000


def parse(text: str) -> Module:
    """The module that this text describes, as `str(mod)` writes it.

    Anything else raises `ParseError`, with a line and column. Types are checked later, when the
    module is built.

    >>> from tedsl import graph
    >>> mod = graph.parse('tedsl graph 1  def @main(%x: Tensor[(?,), int8]) { divide(%x, 2) }')
    >>> graph.type_of(mod["main"])
    fn(Tensor[(?,), int8]) -> Tensor[(?,), float64]
    """
    if not isinstance(text, str):
        raise DTypeError(f"parse needs the text of a module, but got a {type(text).__name__}")
    return parse_into(Module(), text)


# Pickles name this function, and so must find it in every later release.
parse.__module__ = "tedsl.graph"
__test__ = {"parse": parse.__doc__}


def parse_into(mod: Module, text: str) -> Module:
    """Add the definitions of a text to a module. They may use, and replace, its functions."""
    _Parser(text, mod).module()
    return mod


class _Parser(Reader):
    def __init__(self, text: str, mod: Module) -> None:
        super().__init__(text)
        self.mod = mod
        self.globals = {name: mod.get_global_var(name) for name in mod}
        self.defined: set[str] = set()
        self.constructors: dict[str, list[Constructor]] = {}
        self.constants: dict[int, Expr] = {}
        for data in mod.type_definitions.values():
            self._add_type(data)
        self.locals: dict[Any, Expr] = {}
        self.hidden: list[tuple[Any, Expr | None]] = []
        self.suffixed: dict[tuple[str, int], Var] = {}
        self.depth = 0

    def module(self) -> None:
        if not (self.accept("tedsl") and self.accept("graph")):
            raise self.unexpected(f"`tedsl graph {VERSION}` to begin the text")
        token = self.peek()
        if self.integer() != VERSION:
            raise self.error(f"this release reads version {VERSION} of the text form only", token)
        end = self._data_section()
        while self.position < end:
            with self.blaming(self.peek()):
                self._definition()
        for item, token in self.mentions.items():
            if isinstance(item, Var) or item not in self.mod:
                raise self.error(f"{item.name!r} is not defined", token)

    def _data_section(self) -> int:
        """Read the constants at the end first, and give the position at which they start."""
        here = self.position
        starts = (
            n - 1
            for n, t in enumerate(self.tokens)
            if t.text == "$" and self.tokens[n - 1].text == "data"
        )
        self.position = start = next(starts, len(self.tokens) - 1)
        while self.peek().kind != "end":
            self.expect("data")
            self.expect("$")
            token, number = self.peek(), self.integer()
            if number in self.constants:
                raise self.error(f"${number} is defined twice", token)
            self.expect(":")
            with self.blaming(token):
                self.constants[number] = self.stored_constant()
        self.position = here
        return start

    def _definition(self) -> None:
        token = self.peek(1)
        if self.accept("size"):
            while True:
                key = self.suffixed_name()
                self.sizes.setdefault(key, lang.var(key[0]).raw)
                if not self.accept(","):
                    return
        if self.accept("type"):
            header = self.header(self.name(), token)
            if header.data is not None:
                raise self.error(f"{header.name!r} is defined twice", token)
            with self.type_parameters() as parameters:
                constructors = self.items("{", "}", lambda: self._new_constructor(header))
            self._add_type(TypeData(header, parameters, constructors))
        elif self.accept("def"):
            name = self._global()
            if name.name in self.defined:
                raise self.error(f"{name.name!r} is defined twice", token)
            self.defined.add(name.name)
            self.suffixed = {}
            self.mod[name] = unwind(self._function())
        else:
            raise self.unexpected("`def`, `type` or `size`")

    def _new_constructor(self, header: Any) -> Constructor:
        name = self.name()
        return Constructor(
            name, self.items("(", ")", self.type) if self.peek().text == "(" else [], header
        )

    def _add_type(self, data: TypeData) -> None:
        self.mod[data.header], self.headers[data.header.name] = data, data.header
        for constructor in data.constructors:
            self.constructors.setdefault(constructor.name, []).append(constructor)

    def _global(self) -> GlobalVar:
        token = self.peek()
        self.expect("@")
        name = self.name()
        self.mentions.setdefault(self.globals.setdefault(name, GlobalVar(name)), token)
        return self.globals[name]

    def _local_name(self) -> Any:
        self.expect("%")
        return self.integer() if self.peek().kind == "integer" else self.suffixed_name()

    def _local(self) -> Expr:
        token, key = self.peek(), self._local_name()
        if key in self.locals:
            return self.locals[key]
        if isinstance(key, int) or not key[1]:
            raise self.error("this variable is not defined here", token)
        if key not in self.suffixed:
            self.mentions[self.suffixed.setdefault(key, Var(key[0]))] = token
        return self.suffixed[key]

    def _binder(self) -> tuple[Any, Var]:
        """A new variable; but all that have one name and suffix, in a definition, are one."""
        key = self._local_name()
        name, suffix = (str(key), 0) if isinstance(key, int) else key
        variable = self.suffixed.setdefault(key, Var(name)) if suffix else Var(name)
        self.mentions.pop(variable, None)
        if self.accept(":"):
            variable.type_annotation = self.type()
        return key, variable

    def _bind(self, key: Hashable, value: Any) -> Any:
        self.hidden.append((key, self.locals.get(key)))
        self.locals[key] = value
        return value

    def _unbind(self, count: int) -> None:
        """Leave a scope, which began when `hidden` had this length."""
        while len(self.hidden) > count:
            key, value = self.hidden.pop()
            if value is None:
                del self.locals[key]
            else:
                self.locals[key] = value

    def _function(self) -> Recursive[Function]:
        start, token = len(self.hidden), self.peek()
        attrs: dict[str, Any] = {}
        with self.type_parameters() as type_params:
            params = self.items("(", ")", lambda: self._bind(*self._binder()))
            ret_type = self.type() if self.accept("->") else None
            if self.accept("with"):
                self.items("(", ")", lambda: self.keyword(attrs))
            body = yield self._block()
        self._unbind(start)
        with self.blaming(token):
            return Function(params, body, ret_type, type_params, attrs)

    def _block(self) -> Recursive[Expr]:
        self.expect("{")
        start, lets = len(self.hidden), []
        while True:
            if self.accept("let"):
                key, variable = self._binder()
                self.expect("=")
                if self.peek().text == "fn":
                    self._bind(key, variable)
                lets.append((variable, (yield self._value())))
                self._bind(key, variable)
            elif self.peek().text == "%" and self.peek(2).text == "=":
                key = self._local_name()
                self.expect("=")
                self._bind(key, (yield self._value()))
            else:
                break
            self.expect(";")
        result = yield self._value()
        self.expect("}")
        self._unbind(start)
        for variable, value in reversed(lets):
            result = nodes.Let(variable, value, result)
        return result

    def _value(self) -> Recursive[Expr]:
        self.depth += 1
        if self.depth > DEEPEST_VALUE:
            raise self.error(f"values may be nested {DEEPEST_VALUE} deep at most", self.peek())
        with self.blaming(self.peek()):
            value = yield self._primary()
            while self.peek().text in ("(", "."):
                if self.accept("."):
                    value = nodes.TupleGetItem(value, self.integer())
                else:
                    value = Call(value, (yield self._values()))
        self.depth -= 1
        return value

    def _values(self) -> Recursive[list[Expr]]:
        self.expect("(")
        values = []
        for _ in self.until(")"):
            values.append((yield self._value()))
        return values

    def _primary(self) -> Recursive[Expr]:
        token = self.peek()
        with self.blaming(token):
            if token.text in ("%", "@"):
                return self._local() if token.text == "%" else self._global()
            if token.text == "(":
                fields = yield self._values()
                return fields[0] if self.was_grouping(len(fields)) else nodes.Tuple(fields)
            if token.text == "{":
                return (yield self._block())
            if self.accept("fn"):
                return (yield self._function())
            if self.accept("if"):
                condition, true_branch = (yield self._value()), (yield self._block())
                self.expect("else")
                false_branch = yield self._value() if self.peek().text == "if" else self._block()
                return nodes.If(condition, true_branch, false_branch)
            if self.accept("match") or self.accept("match?"):
                return (yield self._match(token))
            if self.at_number() or token.text in ("$", "weak", *dtypes.ALL):
                return self._constant()
            if self.accept("::"):
                return (yield self._operator_call(token))
            if token.kind not in ("word", "string") or token.text in KEYWORDS:
                raise self.unexpected("a value")
            constructor = self._constructor()
            return (yield self._operator_call(token)) if constructor is None else constructor

    def _constant(self) -> Expr:
        token = self.peek()
        if self.accept("$"):
            if (number := self.integer()) not in self.constants:
                raise self.error(f"there is no `data ${number}` at the end of the text", token)
            return self.constants[number]
        if self.accept("weak"):
            self.expect("(")
            literal = nodes.Literal(self.number())
            self.expect(")")
            return literal
        return nodes.const(self.number()) if self.at_number() else self.inline_constant()

    def _constructor(self) -> Constructor | None:
        """Read a constructor's name, if that is what comes next."""
        start, token = self.position, self.peek()
        owner, name = None, self.name()
        if self.accept("::"):
            owner, name = name, self.name()
        found = [c for c in self.constructors.get(name, []) if owner in (None, c.belong_to.name)]
        if len(found) > 1:
            raise self.error(f"several types have a {name}; write Type::{name}", token)
        if not found and owner is not None:
            raise self.error(f"no type {owner!r} above has a constructor {name!r}", token)
        self.position = self.position if found else start
        return found[0] if found else None

    def _operator_call(self, token: Token) -> Recursive[Expr]:
        with self.blaming(token):
            op = get_op(self.name())
            args: list[Expr] = []
            attrs: dict[str, Any] = {}
            self.expect("(")
            for _ in self.until(")"):
                if attrs or self.peek(1).text == "=":
                    self.keyword(attrs)
                else:
                    args.append(
                        nodes.Literal(self.number()) if self.at_number() else (yield self._value())
                    )
            return Call(op, args, attrs)

    def _match(self, token: Token) -> Recursive[Expr]:
        value, clauses = (yield self._value()), []
        self.expect("{")
        for _ in self.until("}"):
            start, first, pattern = len(self.hidden), self.peek(), self._pattern()
            self.expect("=>")
            with self.blaming(first):
                clauses.append(patterns.Clause(pattern, (yield self._value())))
            self._unbind(start)
        return Match(value, clauses, complete=token.text == "match")

    def _pattern(self) -> patterns.Pattern:
        token = self.peek()
        with self.nested():
            if self.accept("_"):
                return patterns.PatternWildcard()
            if token.text == "%":
                return patterns.PatternVar(self._bind(*self._binder()))
            if token.text == "(":
                fields = self.items("(", ")", self._pattern)
                return (
                    fields[0] if self.was_grouping(len(fields)) else patterns.PatternTuple(fields)
                )
            constructor = self._constructor() if token.kind in ("word", "string") else None
            if constructor is None:
                raise self.unexpected("a pattern, or the constructor of a type above")
            fields = self.items("(", ")", self._pattern) if self.peek().text == "(" else []
            return patterns.PatternConstructor(constructor, fields)
