"""SYCL's runtime model for Python."""
