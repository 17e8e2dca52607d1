"""Narrow types and language models: `python -m benchmarks.narrow`."""
