"""Lowering for a GPU. Each nest becomes a launch, whose body is the program of one thread."""
