"""The process in which candidates run. It answers each `Job` on its input with an `Outcome`.

Neither LLVM nor a kernel can be interrupted, so a time-out is an alarm that kills the process.
That also ends it if whoever started it was killed.
"""

import os
import pickle
import signal
import sys
import time

from tedsl.errors import TedslError
from tedsl.runtime import set_num_threads
from tedsl.tools.agreement import difference
from tedsl.tools.timing import QUICK, time_block
from tedsl.tuning.problem import Problem
from tedsl.tuning.trials import IDLE_SECONDS, Job, Outcome

_HOPELESS = 3  # Times the best so far. One call is enough to tell.
_SETTLING = 0.03  # The seconds that a first call may spend on fresh memory and threads.


def _alarm(seconds: float) -> None:
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-3))


def attempt(problem: Problem, job: Job) -> Outcome:
    """Compile a candidate, check its result, and time it."""
    set_num_threads(job.threads)
    _alarm(job.timeout)
    try:
        call = problem.call_of(problem.kernel(job.steps))
        left = signal.getitimer(signal.ITIMER_REAL)[0]
        _alarm(min(left, 1 + _HOPELESS * job.to_beat))
        start = time.perf_counter()
        result = call()
        first = time.perf_counter() - start
        _alarm(left - first)
        if how := difference(result, problem.expected, problem.tolerance):
            return Outcome(error=f"wrong result: {how}")
        if first > max(_HOPELESS * job.to_beat, _SETTLING) or 6 * first > left:
            return Outcome(first)
        # The least, since other work on the machine can only slow a block.
        return Outcome(min(time_block(call, QUICK) for _ in range(QUICK.rounds - (first > 0.01))))
    except (TedslError, MemoryError) as error:
        return Outcome(error=f"refused: {error}")


def main() -> None:
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)
    problems: dict[str, Problem] = {}
    while True:
        _alarm(4 * IDLE_SECONDS)
        try:
            job: Job = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        if job.packed and job.problem not in problems:
            problems = {job.problem: Problem.unpacked(job.packed)}
        known = job.problem in problems
        outcome = attempt(problems[job.problem], job) if known else Outcome(needs_problem=True)
        pickle.dump(outcome, answers)


if __name__ == "__main__":
    main()
