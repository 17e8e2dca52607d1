"""The mark of a cooperative stage, which lasts until its nest is the program of one thread."""

from tedsl.ir import Const, Node, Stmt, dtypes


class Cooperative(Stmt):
    """A stage that the threads of a block compute together, whatever each is doing around it.

    `body` uses no variable of the thread loops around it, and has thread loops of its own.
    """

    body: Stmt


def is_statement(node: Node) -> bool:
    return isinstance(node, Stmt)


def zero(dtype: str) -> Const:
    return Const(0.0 if dtypes.is_float(dtype) else False if dtype == dtypes.BOOL else 0, dtype)
