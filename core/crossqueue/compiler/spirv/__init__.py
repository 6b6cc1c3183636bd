"""Code generation for devices that take SPIR-V, as Level Zero's and OpenCL's do."""
