"""From a schedule to the loop IR."""

from tedsl.lowering.passes import finalize, lower
