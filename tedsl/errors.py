"""The errors that users can cause. Our own bugs are assertions instead."""


class TedslError(Exception):
    """The base of every error that tedsl raises for a user's mistake."""


class ScheduleError(TedslError):
    """A schedule step would change the result, or cannot be carried out."""


class ShapeError(TedslError, ValueError):
    """Sizes or ranks do not fit together."""


class DTypeError(TedslError, TypeError):
    """A value has the wrong dtype or Python type."""


class BoundsError(TedslError, IndexError):
    """An index lies outside its tensor."""


class TargetError(TedslError):
    """A target is unknown, or this machine cannot run its code."""


class DefinitionError(TedslError, ValueError):
    """A computation, or the argument list of its kernel, is malformed."""


class ArgumentError(TedslError, ValueError):
    """An argument has the right type but a value that makes no sense."""


class FileError(TedslError):
    """A file cannot be read or written, or is damaged."""
