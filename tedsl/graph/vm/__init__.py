"""The executor of graphs with control flow or data types: Python that calls compiled regions."""
