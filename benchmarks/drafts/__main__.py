"""First drafts on their default schedules, on one thread (tedsl[peers]).

    python -m benchmarks.drafts
    python -m benchmarks.drafts blur csr --quick

Results are checked before they are timed. "ratio" is the fastest peer's time over tedsl's. A row
with * is left out of the mean, mostly because its peer is another spelling in tedsl.
"""

from benchmarks import races, without_cache
from benchmarks.drafts import DRAFTS

without_cache()
races.run(DRAFTS, races.arguments(__doc__).parse_args())
