"""What a graph is made of: values, types, patterns and modules, and walks over them."""
