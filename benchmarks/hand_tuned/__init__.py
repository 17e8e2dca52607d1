"""Kernels under short schedules that were written by hand, each beside its fastest peer."""

from benchmarks.drafts import DRAFTS
from benchmarks.hand_tuned import algebra, images, simulation
from benchmarks.races import Races

SCHEDULES = {**simulation.SCHEDULES, **images.SCHEDULES, **algebra.SCHEDULES}
RACES: Races = {name: DRAFTS[name] for name in SCHEDULES}
