"""The scripts behind docs/performance.md. Run each as a module, from the repository's root."""

import os


def without_cache() -> None:
    """Make every compile time, in this process and its children, that of a first build."""
    os.environ["TEDSL_CACHE_MB"] = "0"
