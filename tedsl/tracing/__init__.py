"""From a Python function of tensors to a compiled one: `jit`."""
