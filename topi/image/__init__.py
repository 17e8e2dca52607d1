"""Operators on images."""

from topi.image.interpolation import interpolate
from topi.image.resizing import resize, resize3d
from topi.image.sampling import crop_and_resize, grid_sample

__all__ = ["crop_and_resize", "grid_sample", "interpolate", "resize", "resize3d"]
