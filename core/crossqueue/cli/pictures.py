"""Pictures as heat, from 0 for the coldest cell to 1 for the hottest."""

import warnings
from pathlib import Path
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont, ImageOps, UnidentifiedImageError

from crossqueue.errors import ArgumentError

Heat: TypeAlias = NDArray[np.float32]

MAX_PIXELS = 256_000_000
_MIN_SIDE = 3
"""Edges keep their temperature, so a narrower grid would have nothing to compute."""
_OPAQUE_BLACK = 0.25
"""Warmer than what is transparent, so that a black shape on nothing can be seen."""
_COLOURS = np.array([(0, 0, 12), (85, 15, 110), (200, 50, 60), (250, 150, 10), (255, 255, 215)])


def scene(size: int) -> Heat:
    """Draw hot pipes and letters on a cold plate."""
    width, height = 1600, 900
    picture = Image.new("L", (width, height))
    draw = ImageDraw.Draw(picture)
    for number in range(10):
        x = 125 + 150 * number
        draw.circle((x, 170), 14 + 5 * number, fill=255)
        draw.circle((x, 730), 60, outline=255 - 12 * number, width=44 - 4 * number)
    font = ImageFont.load_default(250)
    draw.text((width / 2, 430), "crossqueue", 230, font, "mm", stroke_width=7)
    return _fitted(picture, size)


def read(path: Path, size: int) -> Heat:
    """Read a picture the right way up, with `size` cells along its longer side."""
    Image.MAX_IMAGE_PIXELS = MAX_PIXELS // 2  # Pillow refuses twice its limit.
    try:
        # Given a name, Pillow maps a raw TIFF into memory, and scrambles one that must be turned.
        with warnings.catch_warnings(action="ignore"), path.open("rb") as file:
            picture = Image.open(file)
            picture.draft(None, (size, size))
            ImageOps.exif_transpose(picture, in_place=True)
            return _fitted(picture, size)
    except UnidentifiedImageError:
        problem = "it is not a picture in a format that Pillow knows: save it as PNG or JPEG"
    except Image.DecompressionBombError:
        problem = f"it has more than {MAX_PIXELS:,} pixels: save a smaller copy"
    except Exception as error:  # Decoders report damage with errors of many kinds.
        problem = getattr(error, "strerror", None) or f"it is damaged ({error}): save it again"
    raise ArgumentError(f"cannot read {str(path)!r}: {problem}")


def write(path: Path, *panels: Heat) -> None:
    """Write a PNG of some grids, side by side."""
    stops = np.linspace(0, 255, len(_COLOURS))
    palette = np.column_stack([np.interp(range(256), stops, channel) for channel in _COLOURS.T])
    picture = Image.fromarray(np.rint(255 * np.hstack(panels).clip(0, 1)).astype(np.uint8))
    picture.putpalette(palette.astype(np.uint8).tobytes())
    picture.save(path, "PNG")


def _fitted(picture: Image.Image, size: int) -> Heat:
    width, height = (max(round(n * size / max(picture.size)), _MIN_SIDE) for n in picture.size)
    heat = np.asarray(_brightness(picture).resize((width, height), Image.Resampling.BILINEAR))
    heat = heat.astype(np.float64) - heat.min()
    return np.asarray(heat / (heat.max() or 1), np.float32)


def _brightness(picture: Image.Image) -> Image.Image:
    """Give one channel, on any scale."""
    if picture.mode.startswith(("I", "F")):
        # Pillow would clip these to 8 bits. NaN and infinity mark missing measurements.
        values = np.array(picture, np.float32)
        known = np.isfinite(values)
        if "transparency" in picture.info:
            known &= values != picture.info["transparency"]
        values[~known] = values.min(where=known, initial=np.inf) if known.any() else 0
        return Image.fromarray(values)
    if not picture.has_transparency_data:
        return picture.getchannel("L") if picture.mode == "LAB" else picture.convert("L")
    picture = picture.convert("RGBA")
    raised = picture.convert("L").point(lambda v: 255 * _OPAQUE_BLACK + v * (1 - _OPAQUE_BLACK))
    return Image.composite(raised, Image.new("L", picture.size), picture.getchannel("A"))
