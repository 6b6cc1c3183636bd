"""Tile kernels on a GPU: a block holds each tile in its threads' registers.

`planning` chooses the threads, the layouts and what lies in local memory, and `statements` writes
the code. A target's `TileUnit` adds its matrix instructions and its asynchronous copies.
"""
