"""Importers of other programs' models. They only convert: what an operator computes is in topi."""
