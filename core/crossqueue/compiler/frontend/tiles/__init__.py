"""Tiles: NumPy's operations on arrays that a whole group holds, as statements on `ir.Tile`s."""
