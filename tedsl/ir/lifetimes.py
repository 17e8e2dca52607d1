"""Tables that keep no node alive, and holding on to nodes while a compilation may ask again."""

import gc
import os
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar
from weakref import ref

K = TypeVar("K")
V = TypeVar("V")

_LEAST_SWEPT = 4096
_MOST_HELD = 30_000
_YOUNG_OBJECTS = 50_000  # Between two runs of the garbage collector. Python's own figure is 700.


class Memo(dict[ref[K], V], Generic[K, V]):
    """What is known about some objects: `memo.get(ref(x))`. No value may refer to its own key.

    A `WeakKeyDictionary` would run Python code at each look-up and at each death. Here the dead
    are swept out whenever the table has doubled.
    """

    _room = _LEAST_SWEPT

    def put(self, key: K, value: V) -> V:
        if len(self) > self._room:
            for each in list(self):
                if each() is None:
                    self.pop(each, None)
            self._room = 2 * len(self) + _LEAST_SWEPT
        self[ref(key)] = value
        return value


held: list[deque[object]] = []
"""During a compilation, one queue, of the newest nodes."""
_users: list[int] = []
_thresholds = gc.get_threshold()
_lock = threading.RLock()


@contextmanager
def compiling() -> Iterator[None]:
    """Keep recent nodes, with what is known about them, and collect garbage seldom.

    Passes make the same short-lived nodes over and over, and few of them in cycles.
    """
    global _thresholds
    with _lock:
        if not _users:
            held[:] = [deque(maxlen=_MOST_HELD)]
            young, *older = _thresholds = gc.get_threshold()
            gc.set_threshold(young and max(young, _YOUNG_OBJECTS), *older)
        _users.append(threading.get_ident())
    try:
        yield
    finally:
        with _lock:
            _users.remove(threading.get_ident())
            _settle()


def _settle() -> None:
    if held and not _users:
        held.clear()
        gc.set_threshold(*_thresholds)


def _after_fork() -> None:
    """A child has only the thread that forked."""
    global _lock
    _lock = threading.RLock()
    _users[:] = [user for user in _users if user == threading.get_ident()]
    _settle()


os.register_at_fork(after_in_child=_after_fork)
