"""The CPU backend of crossqueue. It has no public names."""
