"""`s.stream`: reductions that read each other's results, in one pass over blocks of their terms.

The idea of a repair is that of Neptune (arXiv 2510.08726).
"""

from tedsl.schedule.streaming.chain import can_stream
from tedsl.schedule.streaming.stages import stream
