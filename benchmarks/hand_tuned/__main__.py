"""Kernels with short hand schedules, on one thread (tedsl[peers]).

    python -m benchmarks.hand_tuned
    python -m benchmarks.hand_tuned blur csr --quick

Results are checked before they are timed. "ratio" is the fastest peer's time over tedsl's.
"""

from benchmarks import races, without_cache
from benchmarks.hand_tuned import RACES, SCHEDULES

without_cache()
races.run(RACES, races.arguments(__doc__).parse_args(), SCHEDULES)
