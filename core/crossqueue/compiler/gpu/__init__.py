"""Code generation for GPUs, whatever their vendor.

`narrowing` makes index arithmetic 32 bits wide, and `tiling` chooses each thread's items. `grid`
walks the range, running either one item (`statements`) or a tile of them at once (`dataflow`, then
`interleaving`). `batching` moves an inner loop's loads ahead. What differs between vendors is a
`Dialect`.
"""
