"""Operators on images."""

from topi.image.interpolation import interpolate
from topi.image.resizing import resize
from topi.image.sampling import grid_sample

__all__ = ["grid_sample", "interpolate", "resize"]
