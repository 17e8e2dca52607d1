"""`tedsl.tune`."""

import random
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from numbers import Integral
from typing import Any

from rich import console, progress

from schedules.records import Log
from tedsl import graph
from tedsl.errors import ArgumentError, DTypeError
from tedsl.runtime import Kernel
from tedsl.runtime.cuda.arrays import to_host
from tedsl.runtime.cuda.dlpack import gpu_of
from tedsl.target import parse_target
from tedsl.target.cuda import Gpu
from tedsl.tools import options
from tedsl.tools.reports import printable
from tedsl.tracing.jit import Jit
from tedsl.tracing.signatures import arrays_among, as_array
from tedsl.tuning.models import tune_graph
from tedsl.tuning.problem import Problem
from tedsl.tuning.search import Search, Settings
from tedsl.tuning.spaces import Neighbourhood, Template


def tune(
    fn: Any,
    /,
    *arrays: Any,
    seconds: float = 60,
    log: Any = None,
    executor: Executor | None = None,
    template: Callable[..., Any] | None = None,
    trials: int | None = None,
    timeout: float = 10,
    tolerance: float | None = None,
    seed: int | None = None,
    quiet: bool = False,
) -> Any:
    """Search for a faster schedule of `fn` on these arrays, and return the best kernel.

    `fn` is a function of tensors, as for `jit`, or a graph, whose hottest groups are tuned. The
    search starts from the best candidates of `schedules.auto`, or runs over the choices of
    `template(outputs, choose)`, which returns a schedule; `choose(name, options)` gives the first
    option by default. It ends after `seconds`, or `trials` candidates. Each is checked against the
    default's result, in a process that is killed after `timeout` seconds. The winner is never
    slower than the default.

    Every trial is appended to the file `log`, from which a later search resumes, and which `jit`
    and `graph.build` take. `executor` spreads trials over its workers. The result's `.tuning` has
    the times and the schedule, and is printed unless `quiet`.

    >>> import numpy as np, tedsl, topi
    >>> x = np.ones((64, 64), "float32")
    >>> kernel = tedsl.tune(topi.matmul, x, x, trials=2, quiet=True)
    >>> float(kernel(x, x)[0, 0]), kernel.tuning.speedup >= 1
    (64.0, True)
    """
    options.check_seconds(seconds, "seconds")
    options.check_seconds(timeout, "timeout")
    options.check_amount(tolerance, "tolerance")
    trials = None if trials is None else options.whole(trials, "trials")
    rng = random.Random(int(seed) if isinstance(seed, Integral) else seed)
    _check(fn, executor, template)
    log = fn.log if log is None and isinstance(fn, Jit) else log
    with _progress_bar(seconds, quiet) as report:
        settings = Settings(Log(log), executor, timeout, trials, rng, report)
        if isinstance(fn, graph.Module | graph.Expr):
            best = tune_graph(fn, arrays, seconds, settings, tolerance)
        else:
            best = _tune_function(fn, arrays, seconds, settings, template, tolerance)
    if isinstance(fn, Jit) and fn.log is not None:
        fn.forget()
    if not quiet:
        print(best.tuning)
    return best


def _check(fn: Any, executor: Any, template: Any) -> None:
    if isinstance(fn, graph.Module | graph.Expr):
        if template is not None:
            raise ArgumentError("a template schedules one function of tensors, not a graph")
    elif not callable(fn) or isinstance(fn, Kernel | graph.Executable):
        raise DTypeError(
            "tune takes a function of tensors, or a graph that is not yet built, "
            f"but got {type(fn).__name__}"
        )
    if not isinstance(executor, Executor | None):
        raise DTypeError(
            f"executor must be a concurrent.futures.Executor, but got {type(executor).__name__}; "
            "a Dask client gives one with client.get_executor()"
        )
    if template is not None and not callable(template):
        raise DTypeError(f"template must be a function (outputs, choose), but got {template!r}")


def _tune_function(
    fn: Any, args: Any, seconds: float, settings: Settings, template: Any, tolerance: float | None
) -> Kernel:
    plain = Jit(fn.function, fn.schedule, fn.dynamic) if isinstance(fn, Jit) else Jit(fn)
    traced, arrays = plain.trace(*args), arrays_among(args)
    results, params = ([t.buffer for t in ts] for ts in (traced.outputs, traced.arguments))
    inputs = [as_array(x) if gpu_of(x) is None else to_host(x) for x in arrays]
    asked = parse_target(fn.target) if isinstance(fn, Jit) and fn.target else None
    is_on_gpu = any(gpu_of(x) is not None for x in arrays)
    target = asked if isinstance(asked, Gpu) else parse_target("cuda" if is_on_gpu else "llvm")
    problem = Problem(traced.name, results, params, inputs, tolerance, target=target)
    space: Template | Neighbourhood
    if template is None:
        space = Neighbourhood(problem, plain.schedule_for(traced, target), settings.rng)
    else:
        space = Template(template, traced.to_schedule, settings.rng)
    return Search(problem, space, settings).run(seconds)


@contextmanager
def _progress_bar(seconds: float, quiet: bool) -> Iterator[Callable[[str], None]]:
    """It is drawn between trials only, since a thread that drew it would disturb the timing."""
    screen, start = console.Console(stderr=True), time.monotonic()
    with progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=screen,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        disable=quiet or not (screen.is_jupyter or (sys.stderr and sys.stderr.isatty())),
    ) as bar:
        task = bar.add_task("compiling the default", total=seconds)

        def report(state: str) -> None:
            done = time.monotonic() - start
            bar.update(task, completed=done, description=printable(state), refresh=True)

        yield report
