"""The scripts behind docs/performance.md. Run each as a module, from the repository's root."""

import os

# Compile times are those of a first build.
os.environ.setdefault("TEDSL_CACHE_MB", "0")
