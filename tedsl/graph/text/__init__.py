"""The text form of modules: `str(mod)` writes it, and `graph.parse` reads it."""
