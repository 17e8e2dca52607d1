"""Reverse-mode differentiation, from computations to computations.

`formulas` turns one formula into what it adds to the adjoints of the elements that it reads.
`inversion` solves each such access for its loops, and `adjoints` writes the sums as tensors.
`sweep` does that for every operation, from the outputs back.
"""

from tedsl.autodiff.gradient import gradient
from tedsl.autodiff.marks import breaking_ties, differentiated_as, held_constant, stop_gradient
