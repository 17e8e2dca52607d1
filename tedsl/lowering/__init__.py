"""From a schedule to the loop IR."""

from tedsl.lowering.targets import finalize, lower
