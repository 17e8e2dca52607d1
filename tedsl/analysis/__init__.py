"""Estimates of what formulas do: sizes, footprints, strides and operations. None is a proof."""

from tedsl.analysis.footprints import (
    TYPICAL_SIZE,
    Box,
    Interval,
    footprint,
    interval,
    typical,
    typical_length,
    typical_shape,
    volume,
)
from tedsl.analysis.operations import Formula, Operation, longest_chain
from tedsl.analysis.strides import Access, Index
