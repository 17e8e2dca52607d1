"""Cutting text into tokens, and errors that point at one."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from tedsl.errors import TedslError
from tedsl.graph.errors import ParseError
from tedsl.graph.ir.spelling import WORD

T = TypeVar("T")

_TOKEN = re.compile(
    rf"""(?P<space>\s+|\#[^\n]*)
    |(?P<word>{WORD})
    |(?P<integer>(?<=[%$.'])[0-9]+|[0-9]++(?![.eE]))
    |(?P<float>[0-9]+(?:\.[0-9]*)?(?:[eE][-+]?[0-9]+)?)
    |(?P<string>"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+")
    |(?P<sign>->|=>|::|//|[-+*%@$?'.,:;=(){{}}\[\]])
    |(?P<other>.)""",
    re.VERBOSE,
)
_LONGEST_NUMBER = 400
_SHOWN = 60


class Token(NamedTuple):
    kind: str
    text: str
    offset: int


class Tokens:
    """A text's tokens, with a cursor on them."""

    def __init__(self, text: str) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        found = _TOKEN.finditer(self.text)
        self.tokens = [
            Token(str(m.lastgroup), m[0], m.start()) for m in found if m.lastgroup != "space"
        ]
        self.tokens.append(Token("end", "", len(self.text.rstrip())))
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        return self.tokens[min(self.position + ahead, len(self.tokens) - 1)]

    def take(self) -> Token:
        token = self.peek()
        self.position += token.kind != "end"
        return token

    def accept(self, text: str) -> bool:
        found = self.peek().text == text
        self.position += found
        return found

    def expect(self, text: str) -> None:
        if not self.accept(text):
            raise self.unexpected(f"`{text}`")

    def name(self) -> str:
        """A word, or any text in quotes."""
        if self.peek().kind not in ("word", "string"):
            raise self.unexpected("a name")
        return self.string() if self.peek().kind == "string" else self.take().text

    def suffixed_name(self) -> tuple[str, int]:
        """A name, and the number after a `'` that tells it from others like it, or else 0."""
        return self.name(), self.integer() if self.accept("'") else 0

    def string(self) -> str:
        if self.peek().kind != "string":
            raise self.unexpected("text in quotes")
        token = self.take()
        try:
            return str(json.loads(token.text))
        except ValueError:
            raise self.error("this text has a bad escape or a control character", token) from None

    def integer(self) -> int:
        if self.peek().kind != "integer":
            raise self.unexpected("a whole number")
        return int(self.number())

    def at_number(self) -> bool:
        token = self.peek()
        return token.kind in ("integer", "float") or token.text in (
            "-",
            "inf",
            "nan",
            "true",
            "false",
        )

    def number(self) -> bool | int | float:
        if self.peek().text in ("true", "false"):
            return self.take().text == "true"
        negative, token = self.accept("-"), self.peek()
        if token.kind not in ("integer", "float") and token.text not in ("inf", "nan"):
            raise self.unexpected("a number")
        if len(self.take().text) > _LONGEST_NUMBER:
            raise self.error(f"a number may have {_LONGEST_NUMBER} digits at most", token)
        value = int(token.text) if token.kind == "integer" else float(token.text)
        return -value if negative else value

    def until(self, closing: str) -> Iterator[None]:
        """Go round once for each item of a list with commas, and then take `closing`."""
        while not self.accept(closing):
            yield
            if self.peek().text != closing and not self.accept(","):
                raise self.unexpected(f"`,` or `{closing}`")

    def items(self, opening: str, closing: str, read: Callable[[], T]) -> list[T]:
        self.expect(opening)
        return [read() for _ in self.until(closing)]

    def was_grouping(self, count: int) -> bool:
        """Whether the parentheses just closed were like `(a)`, and not a tuple like `(a,)`."""
        return count == 1 and self.tokens[self.position - 2].text != ","

    @contextmanager
    def blaming(self, token: Token) -> Iterator[None]:
        """Point at `token` if the IR refuses what was read."""
        try:
            yield
        except ParseError:
            raise
        except TedslError as error:
            raise self.error(str(error), token) from None

    def unexpected(self, wanted: str) -> ParseError:
        token = self.peek()
        found = "the end of the text" if token.kind == "end" else repr(token.text[:20])
        found = "a quote that is never closed" if token.text == '"' else found
        return self.error(f"expected {wanted}, but found {found}", token)

    def error(self, problem: str, token: Token) -> ParseError:
        start = self.text.rfind("\n", 0, token.offset) + 1
        line, column = self.text.count("\n", 0, start) + 1, token.offset - start + 1
        first = max(start, token.offset - _SHOWN)
        shown = self.text[first : token.offset + _SHOWN].partition("\n")[0]
        shown = "".join(c if c.isprintable() else " " for c in shown)
        caret = " " * (token.offset - first) + "^"
        return ParseError(
            f"line {line}, column {column}: {problem}\n  {shown}\n  {caret}", line, column
        )
