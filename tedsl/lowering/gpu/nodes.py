"""Statements that exist only until a nest has become the program of one thread."""

from tedsl.ir import Const, Expr, Load, LoopKind, Node, Stmt, Var, dtypes


class Cooperative(Stmt):
    """A stage that the threads of a block compute together, whatever each is doing around it.

    `body` uses no variable of the thread loops around it, and has thread loops of its own.
    """

    body: Stmt


class AllReduce(Stmt):
    """Combine the `totals` of all threads that differ only along `axes`, and give each the result.

    `step` is the combination of `totals` with another thread's `operands`.
    """

    axes: tuple[LoopKind, ...]
    totals: tuple[Load, ...]
    operands: tuple[Var, ...]
    step: tuple[Expr, ...]
    stage: str


def is_statement(node: Node) -> bool:
    return isinstance(node, Stmt)


def zero(dtype: str) -> Const:
    return Const(0.0 if dtypes.is_float(dtype) else False if dtype == dtypes.BOOL else 0, dtype)
