"""The candidates for a CPU: register tiles, orders of loops, packing, threads and prefetches."""
