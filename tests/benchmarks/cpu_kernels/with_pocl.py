"""Builds opencl.cl for PoCL, and runs it on the arrays' own memory."""

from pathlib import Path

import numpy as np
import pyopencl as cl

DOT_PARTS = 256


def build():
    platforms = [p for p in cl.get_platforms() if "Portable Computing Language" in p.name]
    if not platforms:
        raise LookupError("OpenCL has no PoCL platform")
    context = cl.Context(platforms[0].get_devices(cl.device_type.CPU)[:1])
    source = Path(__file__).with_name("opencl.cl").read_text()
    return cl.CommandQueue(context), cl.Program(context, source).build(["-w"])


def prepare(built, name, out, *inputs):
    queue, program = built

    def convert(value):
        if isinstance(value, np.ndarray):
            return cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=value)
        return np.float32(value) if isinstance(value, float) else np.int64(value)

    def launcher(name, size, group, *values):
        kernel, arguments = cl.Kernel(program, name), [convert(value) for value in values]
        return lambda: kernel(queue, size, group, *arguments).wait()

    if name != "dot":
        return launcher(
            name, out.shape[::-1], (16, 16) if name == "product" else None, out, *inputs
        )
    parts = np.zeros((DOT_PARTS, 16), np.float32)
    launch = launcher("dot_parts", (DOT_PARTS,), (1,), parts, *inputs, inputs[0].size // parts.size)

    def dot():
        launch()
        out[0] = parts.sum()

    return dot
