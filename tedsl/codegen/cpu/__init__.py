"""Programs for CPUs: loops, threads, the heap and the entry point."""
