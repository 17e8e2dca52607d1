"""Exact answers about sets of whole numbers, from isl."""

from tedsl.poly.solver import (
    Witness,
    decide,
    find_witness,
    is_possible,
    maximum,
    sizes_where_possible,
)
