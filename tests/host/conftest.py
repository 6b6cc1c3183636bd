import functools
import subprocess

import numpy as np
import pytest

import crossqueue as xq

LIBRARY = """
#include <stdint.h>
#include <unistd.h>
struct part { int64_t begin[3], end[3], size[3]; };

/* Waits until flags[0] is set, and then sets flags[1]. */
const char gate_parameters[] = "pointer";
void gate(const struct part *part, volatile int32_t *const *flags) {
    while (!(*flags)[0])
        usleep(100);
    (*flags)[1] = 1;
}

/* Adds to each item one more than the flat index of its part's first item. */
const char mark_parameters[] = "pointer";
void mark(const struct part *p, int64_t *const *out) {
    int64_t first = (p->begin[0] * p->size[1] + p->begin[1]) * p->size[2] + p->begin[2];
    for (int64_t i = p->begin[0]; i < p->end[0]; i++)
        for (int64_t j = p->begin[1]; j < p->end[1]; j++)
            for (int64_t k = p->begin[2]; k < p->end[2]; k++)
                (*out)[(i * p->size[1] + j) * p->size[2] + k] += first + 1;
}

const char echo_parameters[] = " Int8,float64 ,\\r\\n uint16, float32, POINTER, int32";
struct echoed { int8_t a; double b; uint16_t c; float d; double *out; int32_t e; };
void echo(const struct part *part, const struct echoed *args) {
    double values[] = {args->a, args->b, args->c, args->d, args->e};
    for (int i = 0; i < 5; i++)
        args->out[i] = values[i];
}

void undeclared(void) {}
const char mistyped_parameters[] = "pointer, float";
void mistyped(void) {}
"""


@pytest.fixture(scope="session")
def compile_library(tmp_path_factory):
    @functools.cache
    def build(source):
        library = tmp_path_factory.mktemp("library") / "library.so"
        command = ["cc", "-O1", "-shared", "-fPIC", "-x", "c", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        return library.read_bytes()

    return build


@pytest.fixture
def library(compile_library):
    return compile_library(LIBRARY)


@pytest.fixture
def host():
    return xq.Queue("host")


@pytest.fixture
def program(host, library):
    return xq.build_program(host.context, library)


@pytest.fixture
def flags():
    """The gate kernel's argument. The gate opens at the end, so that a failed test still ends."""
    values = np.zeros(2, "int32")
    yield values
    values[0] = 1
