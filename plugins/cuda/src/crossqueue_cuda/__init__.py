"""crossqueue's backend for NVIDIA GPUs. It has no public names: use it through crossqueue."""
