"""Running built graphs: compiled regions, and the virtual machine for control flow."""
