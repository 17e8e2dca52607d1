"""Compiled graphs, which run and load without the compiler."""
