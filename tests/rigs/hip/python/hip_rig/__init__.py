"""The Python half of the HIP rigs. See ../../README.md."""
