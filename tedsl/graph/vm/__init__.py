"""The executor for control flow and data types.

plan        each function as blocks of `steps`; `place` adds the checks of sizes
segment     the operators of a block, gathered into as few straight-line regions as can be
emit        the steps as Python source, which calls the compiled regions
machine     running that, on a stack of its own
values      lists and data values; `natives` has quick versions of functions on lists
boundary    checking values against types, on the way in and where inference could not
saving      a machine in an archive
"""

from tedsl.graph.vm.machine import VirtualMachine
from tedsl.graph.vm.values import Data
