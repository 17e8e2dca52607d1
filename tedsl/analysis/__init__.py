"""Estimates about computations: strides, footprints, reuse and operation counts."""
