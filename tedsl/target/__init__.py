"""The machines that code is built for: their loop kinds, memory scopes and instructions."""

from tedsl.target.base import Target
from tedsl.target.parsing import parse_target
