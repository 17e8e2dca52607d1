"""Kernels from six fields on their default schedules, on one thread (tedsl[peers]).

    python -m benchmarks.fields
    python -m benchmarks.fields fir sobel --quick

Results are checked before they are timed. "ratio" is the fastest peer's time over tedsl's.
"""

from benchmarks import races, without_cache
from benchmarks.fields import RACES

without_cache()
races.run(RACES, races.arguments(__doc__).parse_args())
