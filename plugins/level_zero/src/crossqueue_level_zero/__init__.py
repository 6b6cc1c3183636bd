"""crossqueue's backend for Intel GPUs. It has no public names."""
