"""A kernel's usual code, and the variants of it that work in place.

The usual code assumes that no output overlaps another array. The first call in which an output is
also an input asks the compiler for code that allows for that, and later ones find it here.
"""

import ctypes
import threading
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

from llvmlite.binding import ResourceTracker

from tedsl.runtime import layouts
from tedsl.runtime.signature import Signature

Aliases: TypeAlias = Mapping[int, int]
"""The position of each input whose memory is an output's, with that of the output."""


class Code(NamedTuple):
    """Loaded machine code, for calls in which exactly `aliases` coincide."""

    signature: Signature
    library: ResourceTracker
    aliases: Aliases


class Codes:
    """`in_place` gives code for as many of some aliases as are safe, or None if none are."""

    def __init__(self, usual: Code, in_place: Callable[[Aliases], Code | None] | None) -> None:
        self.usual, self._in_place = usual, in_place
        self.table = layouts.Variants()
        """What the native entry chooses from."""
        self._found: dict[frozenset[tuple[int, int]], Code] = {}
        self._kept: list[object] = []
        self._lock = threading.Lock()
        self._publish(usual)

    def best_for(self, aliases: Aliases) -> Code:
        """The code that needs the fewest copies, when these arguments coincide."""
        if not aliases or self._in_place is None:
            return self.usual
        key = frozenset(aliases.items())
        if key not in self._found:
            code = self._found[key] = self._in_place(aliases) or self.usual
            if code.aliases == aliases:
                self._publish(code)
        return self._found[key]

    def _publish(self, code: Code) -> None:
        """Let the native entry use some code. Any that does not fit is left to the slow path."""
        positions = range(len(code.signature.params))
        aliases = layouts.words([code.aliases.get(position, -1) for position in positions])
        raise_failure = code.signature.raise_failure
        row = ctypes.addressof(aliases), code.library["tedsl_run"], id(raise_failure)
        fits = code.signature.report_words <= self.usual.signature.report_words
        with self._lock:
            if fits and self.table.count < len(self.table.rows):
                self._kept += code, aliases, raise_failure
                self.table.rows[self.table.count] = layouts.VariantRow(*row)
                self.table.count += 1
