"""Arithmetic on indices and sizes: a normal form, proofs of inequalities, intervals."""

from tedsl.arith.facts import Facts, comparisons
from tedsl.arith.intervals import highest, lowest
from tedsl.arith.polynomial import Polynomial, exact, polynomial
from tedsl.arith.reflections import as_extremes
from tedsl.arith.simplify import at_least_zero, simplify
from tedsl.arith.sizes import cancel, normal_form, solve
from tedsl.arith.symbols import from_sympy, is_sympy, to_sympy
