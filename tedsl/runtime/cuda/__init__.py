"""Calling kernels on an NVIDIA GPU, through its driver alone."""
