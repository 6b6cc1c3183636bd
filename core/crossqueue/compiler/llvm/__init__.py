"""What the CPU's and the GPUs' code generators share: writing LLVM IR, and running LLVM on it."""
