"""crossqueue's backend for OpenCL devices."""
