"""Operators: topi's functions and users' own, called on graph values."""
