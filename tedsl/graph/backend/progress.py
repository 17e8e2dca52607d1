"""A progress bar for builds that take long enough to make someone wonder."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

PATIENCE = 1.0
"""The seconds before the bar appears."""


class Progress:
    """What a build is doing. Without a `bar`, nobody is told."""

    def __init__(self, bar: Any = None) -> None:
        self._bar = bar
        self._task = bar.add_task("optimising", total=None) if bar else None

    def show(self, activity: str, total: int, done: int) -> None:
        if self._bar:
            self._bar.update(self._task, description=activity, completed=done, total=total)


@contextmanager
def shown_on_terminal() -> Iterator[Progress]:
    """Show progress on standard error if that is a terminal, and leave no trace of it."""
    if not (sys.stderr and sys.stderr.isatty()):
        yield Progress()
        return
    from rich import console, progress

    bar = progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("building a graph: {task.description}"),
        progress.BarColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    timer = threading.Timer(PATIENCE, bar.start)
    timer.start()
    try:
        yield Progress(bar)
    finally:
        timer.cancel()
        timer.join()
        bar.stop()
