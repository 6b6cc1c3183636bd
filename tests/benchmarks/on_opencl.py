"""crossqueue on each OpenCL device, beside OpenCL C and beside the driver's calls from C.

    . .rigs/opencl/env.sh
    python tests/benchmarks/on_opencl.py [SELECTOR]

It prints Markdown. Contenders take turns on the same memory, each result is checked against NumPy,
and a time is the median of the rounds. The OpenCL C has default options, and is timed both with the
driver's choice of group and with rows of 1,024, of which the better counts.
"""

import ctypes
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyopencl as cl

import crossqueue as xq

HERE = Path(__file__).parent
OURS = runpy.run_path(str(HERE / "cpu_kernels" / "with_crossqueue.py"))
ROUNDS = 61
LAUNCHES = 2000
N = 1024


@xq.kernel
def saxpy(i, a, x, y):
    y[i] += a * x[i]


def medians(*contenders):
    rounds = []
    for _ in range(ROUNDS):
        times = []
        for run in contenders:
            start = time.perf_counter()
            run()
            times.append(time.perf_counter() - start)
        rounds.append(times)
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def problems():
    """Give each kernel's title, name, inputs and answer."""
    random = np.random.default_rng(0)
    b, c = random.random((2, 2**25), "float32")
    yield "triad, 2^25 float32", "triad", (b, c, 3.0), b + 3 * c
    u = random.random((4096, 4096), "float32")
    mean = np.zeros_like(u)
    mean[1:-1, 1:-1] = 0.2 * (
        u[1:-1, 1:-1] + u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
    )
    yield "5-point stencil, 4096² float32", "stencil", (u,), mean
    x = random.uniform(0.5, 4, 2**22).astype("float32")
    yield "exp·log+sin, 2^22 float32", "functions", (x,), np.exp(x) * np.log(x) + np.sin(x)


def race(q, queue, program, name, inputs, expected):
    out = q.zeros(expected.shape, "float32")
    arguments = [out, *(q.array(each) if np.ndim(each) else each for each in inputs)]
    kernel = cl.Kernel(program, name)
    for index, each in enumerate(arguments):
        if isinstance(each, xq.Array):
            memory = (ctypes.c_char * each.nbytes).from_address(xq.get_native(each))
        kernel.set_arg(index, cl.SVM(memory) if isinstance(each, xq.Array) else np.float32(each))

    def in_opencl_c(group):
        return lambda: cl.enqueue_nd_range_kernel(queue, kernel, out.shape[::-1], group).wait()

    size = out.shape if out.ndim > 1 else out.size
    contenders = [
        lambda: q.parallel_for(size, OURS[name], *arguments).wait(),
        in_opencl_c(None),
        in_opencl_c((min(1024, q.device.max_group_size), 1)[: out.ndim]),
    ]
    for run in contenders:
        q.fill(out, 0).wait()
        run()
        np.testing.assert_allclose(out.numpy(), expected, 1e-5, 1e-5)
    ours, *theirs = medians(*contenders)
    return ours, min(theirs)


def launches(q, context, library):
    """Give the seconds of one launch among many, with the wait for the last."""
    x, y, z = q.full(N, 1, "float32"), q.zeros(N, "float32"), q.zeros(N, "float32")
    q.parallel_for(N, saxpy, 2.0, x, q.zeros(N, "float32")).wait()
    queue, code = cl.CommandQueue(context), saxpy.latest
    # The very kernel, which holds its other arguments.
    words = [queue.int_ptr, code.loaded.driver.handle, xq.get_native(x), xq.get_native(z), N]
    assert code.compiled.code.pointers == (2, 5) and code.compiled.code.geometry.threads <= N
    words.append(code.compiled.code.geometry.threads)

    def in_crossqueue():
        for _ in range(LAUNCHES):
            q.parallel_for(N, saxpy, 2.0, x, y)
        q.wait()

    def in_c():
        assert library.launch(*map(ctypes.c_size_t, words), LAUNCHES) == 0

    times = medians(in_crossqueue, in_c)
    assert (y.numpy() == 2 * ROUNDS * LAUNCHES).all() and (z.numpy() == y.numpy()).all()
    return [each / LAUNCHES for each in times]


def build_c():
    conda = Path(os.environ["OPENCL_RIG"], "conda")
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "launch.so")
        sources = [
            "-idirafter",
            conda / "include",
            HERE / "on_opencl.c",
            conda / "lib/libOpenCL.so",
        ]
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", *sources, "-o", library], check=True)
        return ctypes.CDLL(library)


def main():
    warnings.simplefilter("ignore", cl.CompilerWarning)
    library = build_c()
    for device in xq.devices(*sys.argv[1:] or ["opencl"]):
        q = xq.Queue(device)
        context = cl.Context.from_int_ptr(xq.get_native(q.context))
        program = cl.Program(context, (HERE / "cpu_kernels" / "opencl.cl").read_text()).build()
        print(f"\n{device.platform.name} {device.driver_version}, {device.name}\n")
        print("| work | crossqueue | peer | peer's time over ours |\n|---|---|---|---|")
        for title, *problem in problems():
            ours, theirs = race(q, cl.CommandQueue(context), program, *problem)
            print(
                f"| {title} | {ours * 1e3:.2f} ms | {theirs * 1e3:.2f} ms | {theirs / ours:.2f} |"
            )
        ours, theirs = launches(q, context, library)
        print(f"| a launch | {ours * 1e6:.2f} µs | {theirs * 1e6:.2f} µs | {theirs / ours:.2f} |")


if __name__ == "__main__":
    main()
