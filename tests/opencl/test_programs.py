"""OpenCL C and SPIR-V from the user, and launches."""

import struct
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.testing._commands import increment
from crossqueue.testing._random_gradients import make_case
from crossqueue.testing.test_random_gradients import problems_of

pytestmark = pytest.mark.backend("opencl")

SOURCE = """
typedef struct { int factor; float term; } line;
kernel void total(global double *x, uchar a, short b, long c, float d, double e) {
    x[get_global_id(0)] = (double)a + b + c + d + e + FLAG;
}
kernel void reverse(global int *x, local int *room, int term) {
    room[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = room[get_local_size(0) - 1 - get_local_id(0)] + term;
}
kernel void apply(global float *x, line by) {
    x[get_global_id(0)] = x[get_global_id(0)] * by.factor + by.term;
}
kernel void place(global int *x) {
    int row = get_global_id(1), column = get_global_id(0);
    x[row * get_global_size(0) + column] = 100 * get_work_dim() + 10 * row + column;
}
kernel __attribute__((reqd_work_group_size(4, 1, 1))) void fours(global int *x) { x[0] = 1; }
kernel void sampled(sampler_t how, global int *x) { x[0] = 1; }
"""
_programs = {}


@pytest.fixture
def program(queue):
    if queue.device not in _programs:
        _programs[queue.device] = xq.build_program(queue.context, SOURCE, options="-DFLAG=1000")
    return _programs[queue.device]


def test_pythons_numbers_take_the_declared_types(queue, program):
    x = queue.zeros(3)
    queue.parallel_for(3, program["total"], x, 200, -3, 2**40, 0.5, 0.25)
    assert x.numpy().tolist() == [200 - 3 + 2**40 + 0.75 + 1000] * 3


def test_local_memory_a_structure_and_two_dimensions(queue, program):
    x = queue.array(np.arange(8, dtype="int32"))
    queue.parallel_for(xq.NDRange(8, 4), program["reverse"], x, 10, local_bytes=16)
    assert x.numpy().tolist() == [13, 12, 11, 10, 17, 16, 15, 14]
    y = queue.full(2, 3, "float32")
    queue.parallel_for(2, program["apply"], y, struct.pack("if", 2, 0.5))
    assert y.numpy().tolist() == [6.5, 6.5]
    z = queue.zeros((2, 3), "int32")
    queue.parallel_for((2, 3), program["place"], z)
    assert z.numpy().tolist() == [[200, 201, 202], [210, 211, 212]]


def test_wrong_launches_are_refused(queue, program):
    x, line = queue.zeros(8, "int32"), struct.pack("if", 2, 0.5)
    for words, name, arguments in [
        ("takes 6 arguments", "total", (x,)),
        ("is a pointer", "place", (np.int64(64),)),
        ("takes an array or None", "apply", (np.int64(64), line)),
        ("takes no array", "apply", (x, x)),
        ("takes 2 arguments", "apply", (x,)),
        ("local_bytes", "reverse", (x, 1)),
        ("groups of", "fours", (x,)),
    ]:
        with pytest.raises(xq.ArgumentError, match=words):
            queue.parallel_for(8, program[name], *arguments).wait()
    with pytest.raises(xq.UnsupportedError, match="sampler"):
        program["sampled"]
    with pytest.raises(KeyError, match="no kernel"):
        program["absent"]
    assert not x.numpy().any()


def test_source_is_taken_as_editors_save_it(queue, tmp_path):
    text = "// größer\r\nkernel void one(global int *x) {\r\n x[0] = 1; }\r\n// no last newline"
    (path := tmp_path / "one.cl").write_bytes(text.encode("utf-8-sig"))
    x = queue.zeros(1, "int32")
    queue.single_task(xq.build_program(queue.context, path, language=" OpenCL ")["one"], x)
    assert x.item() == 1


def test_bad_code_is_refused_with_the_cause(queue):
    for error, words, code, options in [
        (xq.CompileError, "undeclared", "kernel void k(global int *x) { x[0] = y; }", {}),
        (xq.CompileError, "UTF-8", "kernel void k() {}".encode("utf-16"), {}),
        (xq.CompileError, "no SPIR-V", "kernel void k() {}", {"language": "spirv"}),
        (xq.CompileError, "damaged", b"\x03\x02\x23\x07" + bytes(40), {}),
        (xq.ArgumentError, "'cuda'", "", {"language": "cuda"}),
        (xq.ArgumentError, "NUL", "", {"options": ["-D\0"]}),
    ]:
        with pytest.raises(error, match=words):
            xq.build_program(queue.context, code, **options)


def test_spirv_is_built_and_tells_its_parameters(queue):
    compiled = xq.compile(4, increment, np.zeros(4, "int32"), backend="opencl")
    kernel = xq.build_program(queue.context, compiled.binary)[compiled.entry]
    x = queue.array(np.arange(4, dtype="int32"))
    with pytest.raises(xq.ArgumentError, match="is a pointer"):
        queue.parallel_for(xq.NDRange(256, 256), kernel, 4, np.int64(4), 4, 1)
    queue.parallel_for(xq.NDRange(256, 256), kernel, 4, x, 4, 1)
    assert x.numpy().tolist() == [1, 2, 3, 4]


@xq.kernel
def add(i, x, term):
    x[i] += term


def test_threads_share_a_kernel(device, program):
    def work(term):
        q = xq.Queue(device)
        x, y = q.zeros(term, "int32"), q.zeros(1, "int32")
        for _ in range(100):
            q.parallel_for(term, add, x, term)
            q.parallel_for(xq.NDRange(1, 1), program["reverse"], y, term, local_bytes=4)
        return x.numpy().tolist(), y.item()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(2, 6))) == [([100 * n] * n, 100 * n) for n in range(2, 6)]


def test_commands_run_no_python(queue):
    x, y = queue.zeros(4, "int32"), queue.zeros(4, "int32")

    def work():
        queue.fill(x, 3)
        queue.parallel_for(4, add, x, 2)
        queue.copy(y, x)

    for _ in range(20):
        work()
    called = []
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code.co_name))
    try:
        work()
    finally:
        sys.setprofile(None)
    assert called == ["work"] and y.numpy().tolist() == [5] * 4


def test_a_device_that_takes_few_arguments_refuses_more_and_fuses_fewer(run_python):
    printed = run_python("""
import weaker, crossqueue as xq
weaker.weaken("few_arguments")

@xq.kernel
def total(x, terms):
    x[0] = terms[0] + terms[-1]

q = xq.Queue("opencl:0")
x = q.zeros(1, "int64")
q.single_task(total, x, tuple(range(122)))
print(x.item(), xq.fuse(sum)([q.full(2, n) for n in range(50)])[1].item())
try:
    q.single_task(total, x, tuple(range(123)))
except xq.ArgumentError as error:
    print(error)
""")
    assert printed.startswith("121 1225\n") and "take 1008 bytes" in printed


def test_a_sine_beside_a_cosine_does_not_crash_the_compiler(queue):
    """Each sine's derivative is a cosine, and Intel's CPU runtime fails on this kernel's pairs."""
    assert problems_of(make_case(90), queue) == []
