"""Narrow types and language models, on one thread (tedsl[peers]).

    python -m benchmarks.narrow
    python -m benchmarks.narrow matmul vector --quick

Results are checked before they are timed. "ratio" is the peer's time over tedsl's. The peer of a
row with * is tedsl in float32. A model's row also prints the size of its saved file.
"""

from benchmarks import races, without_cache
from benchmarks.narrow.networks import NETWORKS
from benchmarks.narrow.products import PRODUCTS

without_cache()
races.run(PRODUCTS | NETWORKS, races.arguments(__doc__).parse_args())
