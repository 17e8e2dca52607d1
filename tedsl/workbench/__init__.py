"""Tools for everyday use, on top of the compiler, the operators and the default schedules."""
