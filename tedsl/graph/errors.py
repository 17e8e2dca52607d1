"""The errors of graphs. Sizes and dtypes that do not fit raise `ShapeError` and `DTypeError`."""

from tedsl.errors import DTypeError, TedslError


class GraphError(TedslError, ValueError):
    """A graph or module is malformed: a variable is unbound, say, or a name is undefined."""


class TypeCheckError(DTypeError):
    """The types of a graph do not fit together, or cannot be inferred."""


class MatchError(TedslError):
    """No clause of an incomplete match fitted its value at run time."""


class ParseError(TedslError, ValueError):
    """Text is not a module. `line` and `column` count from 1."""

    def __init__(self, message: str, line: int = 0, column: int = 0) -> None:
        super().__init__(message)
        self.line, self.column = line, column


class UnsupportedError(TedslError, NotImplementedError):
    """A model is valid, but uses what tedsl lacks. `problems` names each such thing."""

    def __init__(self, *problems: str) -> None:
        super().__init__("; ".join(problems))
        self.problems = problems
