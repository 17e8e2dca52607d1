"""The operators, as compute expressions. Tensors go in and come out; `tedsl.jit` takes arrays."""

from topi.layout import layout_transform

__all__ = ["layout_transform"]
