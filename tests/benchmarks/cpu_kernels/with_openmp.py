"""Builds and calls openmp.c."""

import ctypes
import os
import subprocess
from pathlib import Path

import numpy as np


def build(folder):
    """Compile the library, unless it is there. -ffast-math lets loops call vector math."""
    library, unlinked = Path(folder, "openmp.so"), Path(folder, "openmp.o")
    if not library.exists():
        compiler = [os.environ.get("CC", "cc"), "-O3", "-march=native", "-fopenmp", "-fPIC"]
        source = Path(__file__).with_name("openmp.c")
        subprocess.run([*compiler, "-ffast-math", "-c", source, "-o", unlinked], check=True)
        # Linking with -ffast-math would switch subnormal numbers off for the whole process.
        subprocess.run([*compiler, "-shared", unlinked, "-o", library, "-lm"], check=True)
    return ctypes.CDLL(str(library))


def prepare(library, name, out, *inputs):
    def convert(value):
        if isinstance(value, np.ndarray):
            return value.ctypes.data_as(ctypes.c_void_p)
        return ctypes.c_float(value) if isinstance(value, float) else ctypes.c_int64(value)

    shape = inputs[0].shape if name == "dot" else out.shape
    arguments = [convert(value) for value in (out, *inputs, *shape)]
    function = library[name]
    return lambda: function(*arguments)
