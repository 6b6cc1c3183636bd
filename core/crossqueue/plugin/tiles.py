"""What a `GpuTarget.tile_unit` is made of. Without one, tiles use multiply-adds and barriers.

These are the compiler's own classes. Unlike the rest of `crossqueue.plugin`, their members may
change in any release, so a plugin that uses them pins crossqueue's version.
"""

from crossqueue.compiler.gpu.frame import Frame
from crossqueue.compiler.gpu.tiles import layouts
from crossqueue.compiler.gpu.tiles.block import Block
from crossqueue.compiler.gpu.tiles.layouts import Layout, Registers
from crossqueue.compiler.gpu.tiles.panels import Arrangement, Panel
from crossqueue.compiler.gpu.tiles.products import Multiplier, Operands
from crossqueue.compiler.gpu.tiles.units import Pipeline, Roles, TileUnit
from crossqueue.compiler.gpu.tiles.windows import Facts, Window
from crossqueue.compiler.ir import TileLoad, TileProduct, TileStore
from crossqueue.compiler.llvm import operations
from crossqueue.compiler.llvm.text import constant
from crossqueue.compiler.tiles import views

__all__ = [
    "Arrangement",
    "Block",
    "Facts",
    "Frame",
    "Layout",
    "Multiplier",
    "Operands",
    "Panel",
    "Pipeline",
    "Registers",
    "Roles",
    "TileLoad",
    "TileProduct",
    "TileStore",
    "TileUnit",
    "Window",
    "constant",
    "layouts",
    "operations",
    "views",
]
