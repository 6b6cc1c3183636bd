"""What all targets share of tile kernels: the algebra of views, and passes over tiles."""
