"""From a Python function of arrays to a compiled one: `jit`, and NumPy's syntax."""
