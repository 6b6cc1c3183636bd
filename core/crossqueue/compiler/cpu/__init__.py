"""Code for CPUs: the lanes of a vector are work-items, and masks stand in for their branches."""

from crossqueue.compiler.cpu.target import CpuTarget

__all__ = ["CpuTarget"]
