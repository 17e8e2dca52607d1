"""Compiling the steps of a Python loop once, and not once for each time that they were traced.

`cutting` finds the repeats in a trace and cuts it into steps. `templates` writes one computation
for all steps that are alike, and `program` invokes those over one arena.
"""
