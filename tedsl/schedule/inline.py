"""Putting the expressions of inlined stages in place of their reads."""

from collections.abc import Mapping, Sequence
from typing import cast

from tedsl.arith import Facts, simplify
from tedsl.ir import Buffer, Load, Node, Range, Recursive, Var, rename_bound, substitute, unwind
from tedsl.ir.traverse import N
from tedsl.lang.definition import Write
from tedsl.schedule.state import State


def formulas_of(state: State) -> dict[Buffer, Write]:
    """Those of the inlined stages."""
    inlined = (stage for stage in state.stages.values() if stage.inlined)
    return {write.target.buffer: write for stage in inlined for write in stage.definition.writes}


def inline(root: N, formulas: Mapping[Buffer, Write], axes: Sequence[Range] = ()) -> N:
    """Replace each load from a buffer in `formulas`, in a node that lies inside `axes`.

        B[i] = A[i] * 2         ->      C[i] = A[i + 1] * 2 + 1
        C[i] = B[i + 1] + 1

    It works from the reader down, so a chain of n stages costs n substitutions.
    """
    done: dict[Node, Node] = {}
    facts = Facts.of(axes)

    def expanded(node: Node) -> Recursive[Node]:
        if node.reads and node not in done:
            for child in node.children:
                yield expanded(child)
            new = node.map_children(lambda child: done.get(child, child))
            if isinstance(new, Load) and new.buffer in formulas:
                # Simplified indices make A[i + 1 - 1] and A[i] one read, which is expanded once.
                new = new.map_children(lambda index: simplify(index, facts))
                if new not in done:
                    write = formulas[new.buffer]
                    index = cast(tuple[Var, ...], write.target.indices)
                    at = dict(zip(index, new.indices, strict=True))
                    done[new] = yield expanded(substitute(rename_bound(write.value), at))
                new = done[new]
            done[node] = done[new] = new
        return done.get(node, node)

    return cast(N, unwind(expanded(root))) if formulas else root
