"""The `debug` backend, which runs kernels as Python and checks what they do.

`rewrite` turns a kernel's source into Python functions that compute as compiled code does, with
the operations of `arithmetic` and `library`. `execution` runs them for each work-item, on the
checked arrays of `memory`; a tile kernel's arithmetic is that of `tiles`. `drivers` and `plugin`
present that as a backend like any other.
"""
