"""Compiling on several cores, in forked copies of this process.

A fork needs no `__main__` guard, imports nothing again and sees the user's operators. The copies
only help: whatever one of them fails to deliver, this process does itself. So an error is raised
here with its own traceback, and a copy that is killed or stuck costs time and nothing else.
"""

import faulthandler
import gc
import mmap
import os
import resource
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from tempfile import TemporaryFile
from typing import TypeVar

from tedsl.errors import ArgumentError
from tedsl.host import usable_cpus

T = TypeVar("T")

# A fork costs about as much as a small task.
_TASKS_PER_PROCESS = 2
_MOST_PROCESSES = 16
PATIENCE = 60.0
"""The seconds to wait for a copy's last task, once there are no others."""


def job_count() -> int:
    """How many processes may compile at once, this one among them."""
    setting = os.environ.get("TEDSL_BUILD_JOBS", "").strip()
    if not setting:
        return min(usable_cpus(), _MOST_PROCESSES)
    if not setting.isdecimal() or int(setting) < 1:
        raise ArgumentError(f"TEDSL_BUILD_JOBS must be a whole number from 1, but is {setting!r}")
    return int(setting)


def run_all(
    tasks: Sequence[Callable[[], T]], on_start: Callable[[int], None] = lambda _: None
) -> list[T]:
    """The result of each task, which must pickle. A task may run twice, so it must be pure.

    `on_start` is told the number of each task that this process takes.
    """
    results: dict[int, T] = {}
    copies = min(job_count(), len(tasks) // _TASKS_PER_PROCESS) - 1
    if copies > 0:
        with mmap.mmap(-1, len(tasks)) as taken, ExitStack() as clean_up:
            pipes = []
            with suppress(OSError):  # The system has no more processes or memory to give.
                for _ in range(copies):
                    pipes.append(_start_copy(partial(_work, tasks, taken, os.getpid()), clean_up))
            for number in _take(taken):
                on_start(number)
                results[number] = tasks[number]()
            for pipe in pipes:
                with suppress(EOFError, OSError):
                    if len(results) < len(tasks) and pipe.poll(PATIENCE):
                        results = pipe.recv() | results
    for number, task in enumerate(tasks):
        if number not in results:
            on_start(number)
            results[number] = task()
    return [results[number] for number in range(len(tasks))]


def _take(taken: mmap.mmap) -> Iterator[int]:
    """The tasks that nobody has begun. There is no lock, since a race only repeats one."""
    for number in range(len(taken)):
        if not taken[number]:
            taken[number] = 1
            yield number


def _start_copy(work: Callable[[], object], clean_up: ExitStack) -> Connection:
    """Fork a process, and give the pipe on which it will send the result of its work."""
    reader, writer = Pipe(duplex=False)
    clean_up.enter_context(reader)
    # The copy keeps all signals blocked, so that Ctrl-C and the user's handlers run here alone.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        with writer, warnings.catch_warnings():
            # Python warns that a copy may wait for a lost thread's lock, which `PATIENCE` covers.
            warnings.simplefilter("ignore", DeprecationWarning)
            if (child := os.fork()) == 0:
                try:
                    reader.close()
                    gc.freeze()  # The parent's garbage may have finalizers, not ours to run.
                    writer.send(work())
                finally:
                    os._exit(0)
            clean_up.callback(_stop, child)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return reader


def _work(tasks: Sequence[Callable[[], T]], taken: mmap.mmap, parent: int) -> dict[int, T]:
    warnings.simplefilter("error")  # The parent repeats such a task, and shows the warning.
    results = {}
    for number in _take(taken):
        if os.getppid() != parent:
            break
        with suppress(Exception):
            results[number] = tasks[number]()
    return results


class CrashError(Exception):
    """A task ended its process, or never ended."""


def run_apart(task: Callable[[], None]) -> None:
    """Run a task that may kill its process. What it raises is raised here."""

    def work() -> Exception | None:
        faulthandler.disable()
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        os.dup2(log.fileno(), 2)
        try:
            task()
        except Exception as error:
            return error
        return None

    with TemporaryFile() as log, ExitStack() as clean_up:
        pipe = _start_copy(work, clean_up)
        if not pipe.poll(PATIENCE):
            raise CrashError(f"it did not end within {PATIENCE:g} seconds")
        try:
            error = pipe.recv()
        except EOFError:
            log.seek(0)
            last_words = log.read(400).decode(errors="replace").partition("\n")[0]
            raise CrashError(last_words or "it crashed") from None
    if error:
        raise error


def _stop(child: int) -> None:
    # Where SIGCHLD is ignored, the system has reaped a child that has ended.
    with suppress(ProcessLookupError, ChildProcessError):
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
