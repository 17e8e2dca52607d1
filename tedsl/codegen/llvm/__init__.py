"""Expressions as LLVM IR, for any target: the builder, lanes, arithmetic and maths."""
