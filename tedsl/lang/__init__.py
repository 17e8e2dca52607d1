"""The language of computations. `tedsl.te` is its public face."""

from tedsl.lang.broadcast import broadcast_index, broadcast_shapes, elementwise
from tedsl.lang.compute import compute, keeping_requirements, placeholder
from tedsl.lang.constants import constant
from tedsl.lang.ordered import Scan, recurrence, scan, scatter
from tedsl.lang.requirements import require
from tedsl.lang.sizes import decided, exact_quotient, scalar, simplified, to_sympy, var
from tedsl.lang.tensor import Operation, Output, Tensor, producers_first
from tedsl.lang.value import Axis, Value, as_value, const, convert
