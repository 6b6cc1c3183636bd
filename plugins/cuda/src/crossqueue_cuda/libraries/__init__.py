"""cuBLAS, cuSOLVER and cuFFT as routines, through NVIDIA's `nvmath.bindings`."""
