"""Operators on images."""

from topi.image.resizing import resize

__all__ = ["resize"]
