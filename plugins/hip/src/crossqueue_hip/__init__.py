"""crossqueue's backend for AMD GPUs. It has no public names: use it through `crossqueue`."""
