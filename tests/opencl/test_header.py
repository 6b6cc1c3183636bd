"""The plugin's constants and signatures, against Khronos's headers."""

import ctypes
import os
import re
import subprocess
from pathlib import Path

import pytest

from crossqueue_opencl import api, header

pytestmark = pytest.mark.backend("opencl")


def compiled(lines, folder):
    include = Path(os.environ["OPENCL_RIG"], "conda", "include")
    (folder / "check.cpp").write_text("\n".join(["#include <CL/opencl.h>", *lines]))
    options = ["-fsyntax-only", "-std=c++17", "-DCL_TARGET_OPENCL_VERSION=300", "-I", include]
    return subprocess.run(["g++", *options, folder / "check.cpp"], capture_output=True, text=True)


def test_constants_and_sizes_of_parameters(tmp_path):
    constants = {name: value for name, value in vars(header).items() if name.isupper()}
    constants |= {status.name: status.value for status in header.Status}
    lines = [f"static_assert(CL_{name} == {value});" for name, value in constants.items()]
    lines += [
        "template <class T> constexpr int size = sizeof(T);",
        "template <> constexpr int size<void> = 0;",
        "template <class R, class... A> constexpr long long sizes(R (*)(A...)) {",
        "  long long all = size<R>; ((all = 10 * all + size<A>), ...); return all; }",
    ]
    for name, types in (api.SIGNATURES | api.EXTENSIONS).items():
        digits = int("".join(str(ctypes.sizeof(each) if each else 0) for each in types))
        lines.append(f"static_assert(sizes({name}) == {digits});")
    result = compiled(lines, tmp_path)
    assert result.returncode == 0, re.findall(r"static_assert.*|error.*", result.stderr)
    assert len(constants) > 100
