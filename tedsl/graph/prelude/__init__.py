"""Lists, options and arrays of tensors, written in the graph language itself."""
