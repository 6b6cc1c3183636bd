"""What CPU and GPU lowering share: the IR's arithmetic, and running LLVM safely."""

import ctypes
import os
import signal
import subprocess
import sys
import threading

import ml_dtypes
import numpy as np
import pytest

from crossqueue.compiler.ir import Type
from crossqueue.compiler.llvm import codegen, isolation, operations
from crossqueue.compiler.llvm.casts import cast
from crossqueue.compiler.llvm.text import Builder, Module, constant, quote, type_name
from crossqueue.errors import CompileError

HALVES = {Type.F16: np.float16, Type.BF16: ml_dtypes.bfloat16}
EMPTY = codegen.Job("define void @f() { ret void }", "nvptx64-nvidia-cuda", "sm_80", assembly=True)
FATAL = EMPTY._replace(
    text="define double @f(double %x) { %y = call double @llvm.sin.f64(double %x) ret double %y }"
)


def evaluate(write, width, *arrays):
    """Apply what `write` emits to each element, on the oldest CPU of this machine's kind."""
    out = Builder(Module())
    out.jump("loop")
    out.start("loop")
    out.do("%i = phi i64 [0, %entry], [%next, %loop]")

    def element(number, type):
        return out.let(f"getelementptr {type_name(type)}, ptr %p{number}, i64 %i")

    values = []
    for number, array in enumerate(arrays):
        type = Type(array.dtype.name)
        load = f"load {type_name(type, width)}, ptr {element(number, type)}, align 1"
        values.append(out.value(type, load, width))
    result = write(out, *values)
    out.do(f"store {result}, ptr {element(len(arrays), result.type)}, align 1")
    out.do(f"%next = add i64 %i, {width}")
    out.do(f"%more = icmp ult i64 %next, {len(arrays[0])}")
    out.do("br i1 %more, label %loop, label %end")
    out.start("end")
    out.do("ret void")
    out.define(f"void @f({', '.join(f'ptr %p{n}' for n in range(len(arrays) + 1))})")

    llvm = codegen.binding()
    output = codegen.run(codegen.Job(str(out.module), llvm.get_process_triple(), relocation="pic"))
    assert output.undefined == ()
    # Nothing else is linked in, so a call into a run-time library fails here.
    linker = llvm.create_lljit_compiler(use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(output.binary)
    library = builder.export_symbol("f").link(linker, "f")
    assert len(arrays[0]) % width == 0
    found = np.empty(len(arrays[0]), HALVES.get(result.type, result.type.value))
    function = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * (len(arrays) + 1))(library["f"])
    function(*(array.ctypes.data for array in (*arrays, found)))
    return found


def convert(array, type, width):
    return evaluate(lambda out, value: cast(out, value, type), width, array)


def assert_same_floats(found, expected):
    with np.errstate(invalid="ignore"):
        found, expected = found.astype("float64"), expected.astype("float64")
    np.testing.assert_array_equal(found, expected)
    known = ~np.isnan(expected)
    np.testing.assert_array_equal(np.signbit(found[known]), np.signbit(expected[known]))


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("half", HALVES)
def test_every_half_widens_exactly(half, width):
    every = np.arange(2**16, dtype="uint16").view(HALVES[half])
    assert_same_floats(convert(every, Type.F32, width), every)


@pytest.mark.parametrize("width", [1, 4])
@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("half", HALVES)
def test_every_tie_between_halves_rounds_once(half, source, width):
    infinity = int(np.array(np.inf, HALVES[half]).view("uint16"))
    steps = np.arange(infinity + 1, dtype="uint16").view(HALVES[half]).astype("float64")
    lower, upper = steps[:-1], steps[1:]
    gaps = np.diff(lower)
    ties = (lower + np.append(gaps, gaps[-1]) / 2).astype(source)
    even = np.where(np.arange(infinity) % 2, upper, lower)
    special = np.array([np.inf, np.nan, np.finfo(source).max, np.finfo(source).smallest_subnormal])
    values = [np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf), lower, special]
    values = np.concatenate(values).astype(source)
    expected = np.concatenate([lower, even, upper, lower, [np.inf, np.nan, np.inf, 0]])
    found = convert(np.concatenate([values, -values]), half, width)
    assert_same_floats(found, np.concatenate([expected, -expected]))


@pytest.mark.parametrize("source", ["float32", "float64"])
@pytest.mark.parametrize("type", [type for type in Type if type.is_integer])
def test_floats_saturate(source, type):
    limits = np.iinfo(type.value)
    edges = np.array([limits.min, limits.max, 0, -1.5, 1.5, 1e30, -1e30], source)
    values = np.concatenate([edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)])
    expected = [min(max(int(value), limits.min), limits.max) for value in values]
    values = np.append(values, [np.nan, np.inf, -np.inf]).astype(source)
    assert convert(values, type, 4).tolist() == [*expected, 0, limits.max, limits.min]


@pytest.mark.parametrize("dtype", ["uint8", "uint32", "uint64"])
def test_upper_half_of_a_product(dtype):
    top = np.iinfo(dtype).max
    a, b = np.random.default_rng(0).integers(top, size=(2, 256), dtype=dtype, endpoint=True)
    a[0] = b[0] = top
    found = evaluate(lambda out, x, y: operations.binary(out, "mulhi", x, y), 2, a, b)
    assert found.tolist() == [int(x) * int(y) // (top + 1) for x, y in zip(a, b, strict=True)]


@pytest.mark.parametrize(("op", "reference"), [("min", np.minimum), ("max", np.maximum)])
def test_a_nan_wins_on_either_side(op, reference):
    a, b = (grid.flatten() for grid in np.meshgrid(*[[np.nan, -np.inf, 1.0, 2.0]] * 2))
    found = evaluate(lambda out, x, y: operations.binary(out, op, x, y), 4, a, b)
    np.testing.assert_array_equal(found, reference(a, b))


@pytest.mark.parametrize(
    ("type", "number", "expected"),
    [
        (Type.F32, 0.1, np.float32(0.1)),
        (Type.F32, 1e300, np.inf),
        (Type.F16, -2.5, -2.5),
        (Type.BF16, np.inf, np.inf),
        (Type.U64, 2**64 - 1, 2**64 - 1),
    ],
)
def test_constants(type, number, expected):
    found = evaluate(lambda out, _: constant(type, number, 2), 2, np.zeros(2))
    assert found.tolist() == [expected] * 2


def test_any_text_stays_a_name():
    name = 'a"b\\c\né }'
    text = f"declare void @{quote(name)}()\n@p = global ptr @{quote(name)}"
    job = codegen.Job(text, codegen.binding().get_process_triple())
    assert codegen.run(job).undefined == (name,)


@pytest.mark.parametrize("pristine", [False, True])
def test_a_fatal_error_is_an_exception_and_the_next_job_runs(pristine):
    with pytest.raises(CompileError, match="sin"):
        isolation.run(FATAL._replace(pristine=pristine))
    with pytest.raises(CompileError, match="expected"):
        isolation.run(EMPTY._replace(text="not llvm"))
    for _ in range(2):
        assert isolation.run(EMPTY._replace(pristine=pristine)) == codegen.run(EMPTY)


def test_the_child_is_reused_and_replaced_when_it_dies():
    def child():
        assert b".func f" in isolation.run(EMPTY).binary
        return isolation._workers[()]._process

    first = child()
    assert child() is first
    first.kill()
    first.wait()
    assert child() is not first


def test_a_child_that_hangs_is_given_up(monkeypatch):
    isolation.run(EMPTY)
    isolation._workers[()]._process.send_signal(signal.SIGSTOP)
    with monkeypatch.context() as patch, pytest.raises(CompileError, match="took more than"):
        patch.setattr(isolation, "TIME_LIMIT_SECONDS", 0.05)
        isolation.run(EMPTY)
    assert b".func f" in isolation.run(EMPTY).binary


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
@pytest.mark.parametrize("run", [codegen.run, isolation.run])
def test_threads_and_forks_each_get_their_own_answer(run):
    def answers(name):
        job = EMPTY._replace(text=EMPTY.text.replace("@f", f"@{name}"))
        return all(f".func {name}(".encode() in run(job).binary for _ in range(10))

    results = []
    threads = [
        threading.Thread(target=lambda n=n: results.append(answers(f"t{n}"))) for n in range(3)
    ]
    for thread in threads:
        thread.start()
    child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)
            os._exit(0 if answers("forked") else 1)
        finally:
            os._exit(2)
    for thread in threads:
        thread.join()
    assert os.waitpid(child, 0)[1] == 0
    assert results == [True] * 3
    assert answers("parent")


def test_compiling_leaves_little_memory_behind():
    script = f"""
import resource
from crossqueue.compiler.llvm.codegen import Job, run

def peak_after(count):
    for _ in range(count):
        run({EMPTY!r})
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

before = peak_after(20)
print(peak_after(300) - before)
"""
    kibibytes = int(subprocess.check_output([sys.executable, "-c", script]))
    assert kibibytes < 300 * 5
