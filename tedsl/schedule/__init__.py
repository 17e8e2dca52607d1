"""Schedules: immutable state, and the proved steps between states."""

from tedsl.schedule.schedule import Schedule, create_schedule
from tedsl.schedule.stage import Stage
