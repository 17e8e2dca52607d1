"""Code for NVIDIA's GPUs: PTX for each launch, and code for the host that makes the launches."""
