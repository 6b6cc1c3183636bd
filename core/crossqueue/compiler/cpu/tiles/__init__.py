"""Tile kernels: one thread runs a tile, which lies on its stack, and vectors run along the tile."""
