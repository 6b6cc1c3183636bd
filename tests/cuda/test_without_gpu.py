"""What needs no GPU: NVRTC, the reading of code, and a missing driver."""

import sys
from pathlib import Path

import pytest

import crossqueue as xq
from crossqueue.plugin.streams import match_symbol
from crossqueue_cuda.program import build_image, parameter_kinds

SOURCE = b"#include <cuda_fp16.h>\n__global__ void f(__half *x) { x[0] = 1; }"


def test_a_missing_driver_is_explained(explain, tmp_path):
    # An empty file hides the machine's own driver, if it has one.
    (tmp_path / "libcuda.so.1").touch()
    explain("did not load: install NVIDIA's driver", LD_LIBRARY_PATH=str(tmp_path))


def test_each_language_is_recognised():
    cubin = build_image(SOURCE, None, [], 90).binary
    ptx = build_image(b"\xef\xbb\xbf" + SOURCE, " CUDA C++ ", ["-arch=compute_80"], 90).binary
    assert cubin.startswith(b"\x7fELF")
    assert b".target sm_80" in ptx
    assert build_image(cubin, None, [], 90).binary == cubin
    windows = ptx.rstrip(b"\0").replace(b"\n", b"\r\n")
    assert build_image(windows, None, [], 90).binary == windows


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    assert b".entry" in build_image(SOURCE, None, [], 990).binary


def test_a_gpu_between_two_that_nvrtc_knows_gets_the_older_ones_ptx():
    assert b".target sm_90\n" in build_image(SOURCE, None, [], 95).binary


def test_a_gpu_older_than_nvrtc_is_explained():
    with pytest.raises(xq.UnsupportedError, match=r"capability \d.\d or later.*this GPU's is 3.7"):
        build_image(SOURCE, None, [], 37)


def test_an_nvrtc_of_a_later_cuda_than_the_drivers_is_explained():
    with pytest.raises(xq.UnsupportedError, match="driver for CUDA 11.8 cannot load"):
        build_image(SOURCE, None, [], 90, driver_version=11080)


@pytest.mark.parametrize(
    ("code", "language", "options", "error", "message"),
    [
        (
            b"\n__global__ void f() { g(); }",
            None,
            [],
            xq.CompileError,
            r'cu\(2\).*"g" is undefined',
        ),
        ("// é\né".encode("latin-1"), None, [], xq.CompileError, "does not compile"),
        (SOURCE, None, ["--bogus"], xq.CompileError, "--bogus"),
        (SOURCE, "fortran", [], xq.ArgumentError, "'cuda', 'ptx' and 'cubin', not 'fortran'"),
        (b".version 7.0", None, ["-O3"], xq.ArgumentError, "ptx takes no options"),
        (SOURCE, "cubin", [], xq.CompileError, "not a cubin"),
        (b"\x03\x02\x23\x07\0\0\1\0", None, [], xq.CompileError, "binary"),
        (Path(sys.executable).read_bytes()[:64], None, [], xq.CompileError, "not a cubin"),
    ],
    ids=["error", "latin-1", "option", "language", "ptx option", "text", "spirv", "host elf"],
)
def test_bad_code_is_refused(code, language, options, error, message):
    with pytest.raises(error, match=message):
        build_image(code, language, options, 90)


def test_a_truncated_cubin_is_refused():
    cubin = build_image(SOURCE, None, [], 90).binary
    for length in (4, 63, 64, len(cubin) // 2, len(cubin) - 1):
        with pytest.raises(xq.CompileError, match="cubin"):
            build_image(cubin[:length], None, [], 90)


def test_plain_names_find_mangled_ones():
    symbols = ["_Z1fPf", "_Z2ffPf", "_ZN1a1gIdEEvPT_", "_Z1hPi", "_Z1hPf", "plain", "_Zjunk"]
    assert match_symbol("f", symbols) == "_Z1fPf"
    assert match_symbol("a::g< double >", symbols) == "_ZN1a1gIdEEvPT_"
    assert match_symbol("h(int *)", symbols) == "_Z1hPi"
    assert match_symbol(" plain ", symbols) == "plain"
    assert match_symbol("g", symbols) is None
    with pytest.raises(xq.ArgumentError, match="overloaded"):
        match_symbol("h", symbols)


@pytest.mark.parametrize("capability", [75, 90, 120])
def test_the_kinds_of_parameters_are_read(capability):
    source = b"""
        struct Pair { int a; float b; };
        extern "C" __global__ void f(float *, float, int, size_t, double, Pair, bool) {}
        extern "C" __global__ void g() {}
    """
    assert parameter_kinds(build_image(source, None, [], capability).ptx) == {
        "f": ["word", "float", "int", "word", "float", None, "int"],
        "g": [],
    }


def test_comments_and_untyped_bits_tell_no_kind():
    ptx = b"""// .entry old(.param .f32 a)
        .entry f(.param .b32 a, /* .param .f32 gone, */ .param .s16 b // not .f32 (yet)
        ) { ret; }
    """
    assert parameter_kinds(ptx) == {"f": [None, "int"]}
