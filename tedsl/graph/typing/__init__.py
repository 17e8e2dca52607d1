"""Type inference for graphs."""
