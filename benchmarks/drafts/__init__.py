"""Kernels written the way that first comes to mind, each beside what its users would else run."""

from benchmarks.drafts import algebra, images, library, simulation
from benchmarks.races import Races

DRAFTS: Races = {**simulation.RACES, **images.RACES, **algebra.RACES, **library.RACES}
