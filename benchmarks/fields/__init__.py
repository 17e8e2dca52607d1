"""Thirty kernels from six fields, each beside plain Numba loops or a library."""

from benchmarks.fields import biology, finance, graphics, physics, signals, statistics
from benchmarks.races import Races

RACES: Races = {
    make.__name__.replace("_", " "): make
    for field in (signals, graphics, finance, statistics, physics, biology)
    for make in field.KERNELS
}
