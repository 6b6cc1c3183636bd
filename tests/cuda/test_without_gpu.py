"""What needs no GPU: NVRTC, a missing driver, and the bookkeeping, over a simulated driver."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import crossqueue as xq
from crossqueue.plugin.streams import match_symbol
from crossqueue_cuda.program import build_image

HERE = Path(__file__).parent
SOURCE = b"#include <cuda_fp16.h>\n__global__ void f(__half *x) { x[0] = 1; }"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    """The environment in which libcuda is the stand-in."""
    folder = tmp_path_factory.mktemp("libcuda")
    source = HERE.parent / "rigs" / "cuda" / "libcuda.c"
    options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]
    subprocess.run(["cc", *options, "-o", folder / "libcuda.so.1", source], check=True)
    return {"LD_LIBRARY_PATH": str(folder)}


def test_handles_and_contexts_over_the_simulated_driver(simulated):
    files = [HERE / "test_handles.py", HERE / "test_contexts.py"]
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "--device", "cuda:0", *files],
        env=os.environ | simulated,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "skipped" not in result.stdout


def test_two_devices_are_told_apart(simulated, run_script):
    source = """
        import pytest
        import crossqueue as xq

        first, second = (xq.Queue(device) for device in xq.devices("cuda"))
        assert xq.make_queue("cuda", xq.get_native(second)).device is second.device
        assert xq.make_queue("cuda", 0, device=second.device).device is second.device
        with xq.scoped_context(second):
            assert xq.make_queue("cuda", 0).device is second.device
        with pytest.raises(xq.ArgumentError, match="on device 1"):
            xq.make_queue("cuda", xq.get_native(second), device=first.device)

        x = second.zeros(4, "int32")
        assert x.__dlpack_device__() == (2, 1)
        xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=second)
        with pytest.raises(xq.ArgumentError, match="on device 1, which device 0 cannot reach"):
            xq.make_array("cuda", xq.get_native(x), 4, "int32", queue=first)
        assert len(set(xq.get_native(xq.Context(xq.devices("cuda"))))) == 2
    """
    run_script(source, **simulated)


LIST_AND_REFUSE = """
    import subprocess, sys
    import crossqueue as xq

    subprocess.run([sys.executable, "-m", "crossqueue", "ls"], check=True)
    assert xq.Queue().backend != "cuda"
    try:
        xq.Queue("cuda")
    except xq.Error as error:
        print(error)
"""


@pytest.mark.parametrize(
    ("setting", "reason"),
    [
        ({"SIMULATED_CUDA_VERSION": "12040"}, "for CUDA 12.4, and CUDA 13.0 is needed"),
        ({"SIMULATED_CUDA_INIT": "100"}, "no NVIDIA GPU is visible"),
        ({"SIMULATED_CUDA_INIT": "803"}, "differ in version"),
    ],
)
def test_a_driver_that_does_not_start_is_explained(setting, reason, simulated, run_script):
    output = run_script(LIST_AND_REFUSE, COLUMNS="400", **simulated, **setting)
    assert output.count(reason) == 2


def test_a_missing_driver_is_explained(run_script, tmp_path):
    # An empty file hides the machine's own driver, if it has one.
    (tmp_path / "libcuda.so.1").touch()
    output = run_script(LIST_AND_REFUSE, COLUMNS="400", LD_LIBRARY_PATH=str(tmp_path))
    assert output.count("did not load: install NVIDIA's driver") == 2


def test_each_language_is_recognised():
    cubin = build_image(SOURCE, None, [], 90)
    ptx = build_image(b"\xef\xbb\xbf" + SOURCE, " CUDA C++ ", ["-arch=compute_80"], 90)
    assert cubin.startswith(b"\x7fELF")
    assert b".target sm_80" in ptx
    assert build_image(cubin, None, [], 90) == cubin
    windows = ptx.rstrip(b"\0").replace(b"\n", b"\r\n")
    assert build_image(windows, None, [], 90) == windows


def test_a_gpu_newer_than_nvrtc_gets_ptx():
    assert b".entry" in build_image(SOURCE, None, [], 990)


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
    cubin = build_image(SOURCE, None, [], 90)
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
