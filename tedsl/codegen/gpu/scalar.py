"""What the code of the host and that of a thread have in common: plain loops, and no lanes."""

from collections.abc import Sequence

from tedsl.codegen.llvm.heap import HeapStatements
from tedsl.ir import Block, Check, For, If, Let, Recursive, Stmt, Views
from tedsl.llvm.values import Value


class ScalarStatements(HeapStatements):
    """Emits control flow. A subclass emits whatever touches memory."""

    def run(self, stmt: Stmt) -> Recursive[Sequence[Value]]:
        match stmt:
            case Block(stmts):
                for each in stmts:
                    yield self.run(each)
            case For():
                yield self.repeat(stmt)
            case If() | Let() | Views() | Check():
                yield super().run(stmt)
            case _:
                yield self.emit(stmt)
        return ()

    def repeat(self, loop: For) -> Recursive[None]:
        start, stop = self.values_of(loop.start, loop.stop)
        yield self.loop(loop, start, stop, [], lambda _: self.run(loop.body))

    def emit(self, stmt: Stmt) -> Recursive[None]:
        raise NotImplementedError
