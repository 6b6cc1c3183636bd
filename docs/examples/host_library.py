"""Launch C functions from a shared library on the host's thread pool. It needs a C compiler."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import crossqueue as xq

SOURCE = """
#include <stdint.h>

struct part { int64_t begin[3], end[3], size[3]; };

/* A range kernel: each call covers some run of the indices. */
const char saxpy_parameters[] = "float32, pointer, pointer";
struct saxpy_arguments { float a; const float *x; float *y; };

void saxpy(const struct part *part, const struct saxpy_arguments *args) {
    for (int64_t i = part->begin[0]; i < part->end[0]; i++)
        args->y[i] += args->a * args->x[i];
}

/* An ND-range kernel: each call covers one work-group. */
const char group_sums_parameters[] = "pointer, pointer";
struct group_sums_arguments { const float *x; float *sums; };

void group_sums(const struct part *part, const struct group_sums_arguments *args) {
    float sum = 0;
    for (int64_t i = part->begin[0]; i < part->end[0]; i++)
        sum += args->x[i];
    args->sums[part->begin[0] / (part->end[0] - part->begin[0])] = sum;
}
"""

with tempfile.TemporaryDirectory() as folder:
    library = Path(folder, "kernels.so")
    command = ["cc", "-O3", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
    subprocess.run(command, input=SOURCE, text=True, check=True)
    code = library.read_bytes()

queue = xq.Queue("host")
program = xq.build_program(queue.context, code)

x = np.arange(4096, dtype="float32")
y, sums = queue.full(4096, 1, "float32"), queue.empty(64, "float32")
queue.parallel_for(4096, program["saxpy"], 2.0, x, y)
queue.parallel_for(xq.NDRange(4096, 64), program["group_sums"], y, sums)

np.testing.assert_array_equal(sums.numpy(), (2 * x + 1).reshape(64, 64).sum(axis=1))
print("the C kernels agree with NumPy")
