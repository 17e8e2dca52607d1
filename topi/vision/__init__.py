"""Operators of object detection."""

from topi.vision.all_classes import all_class_non_max_suppression
from topi.vision.priors import multibox_prior
from topi.vision.regions import roi_align
from topi.vision.suppression import get_valid_counts, non_max_suppression

nms = non_max_suppression

__all__ = [
    "all_class_non_max_suppression",
    "get_valid_counts",
    "multibox_prior",
    "nms",
    "non_max_suppression",
    "roi_align",
]
