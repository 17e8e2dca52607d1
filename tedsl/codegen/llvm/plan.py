"""The order in which to evaluate the nodes of an expression that touch memory or may fail.

A node is evaluated as soon as it is certain to be needed: before a `Select`, if both branches or
anything around the `Select` use it. So what is shared is emitted once, however deep the nesting.
Only what sibling selects share, each in one branch, is emitted for each of them.
"""

from collections.abc import Iterator

from tedsl.errors import ScheduleError
from tedsl.ir import Checked, Load, Node, Reduction, Select

_MOST_REPEATS = 50_000


class Plan:
    """Sets of nodes are bit sets here, in which bit i is `nodes[i]`; children come first."""

    def __init__(self, nodes: list[Node]) -> None:
        self.done = 0
        """What has been evaluated on the way to the block being written."""
        self._nodes, self._steps_left = nodes, len(nodes) + _MOST_REPEATS
        self._certain: dict[Node, int] = {}
        self._effects: dict[Node, int] = {}
        for position, node in enumerate(nodes):
            certain = effects = 0
            for child in node.children:
                certain |= self._certain.get(child, 0)
                effects |= self._effects.get(child, 0)
            if isinstance(node, Select) and not node.eager:
                condition, a, b = (self._certain.get(child, 0) for child in node.children)
                certain = condition | (a & b)
            elif isinstance(node, Checked):
                certain = self._certain.get(node.condition, 0)
            elif isinstance(node, Reduction):
                certain = 0
            own = 1 << position
            self._certain[node] = certain | own
            self._effects[node] = own if isinstance(node, Load | Checked | Reduction) else effects

    def steps(self, *roots: Node) -> Iterator[Node]:
        """The nodes to evaluate for the values of `roots`. Each counts as done from then on."""
        pending = 0
        for root in roots:
            pending |= self._certain.get(root, 0)
        while pending := pending & ~self.done:
            self._steps_left -= 1
            if self._steps_left < 0:
                raise ScheduleError(
                    "cannot generate code for an expression\n"
                    "  because: branches of if_then_else share values, which each must compute for "
                    f"itself, and that repeats more than {_MOST_REPEATS} operations\n"
                    "  hint: make a shared value a tensor of its own, and do not inline it"
                )
            first = pending & -pending
            yield self._nodes[first.bit_length() - 1]
            self.done |= first

    def is_harmless(self, node: Node) -> bool:
        """Whether only arithmetic is left of evaluating it."""
        return not self._effects.get(node, 0) & ~self.done
