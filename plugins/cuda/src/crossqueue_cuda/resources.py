"""A kernel's registers and stack, from the report of the assembler that NVRTC holds."""

import json
import re
from dataclasses import replace

from crossqueue.plugin import Code, CompileError, Resources, UnsupportedError
from crossqueue_cuda.program import compile_source, nvrtc_version

_NVRTC_WITH_CACHE = 12090
_HEADER = re.compile(r"^\.(version|target|address_size) .*\n", re.MULTILINE)
_FRAME = re.compile(r"(\d+) bytes stack frame, (\d+) bytes spill stores")


def measure(code: Code) -> Resources:
    """Assemble PTX with no device. What NVRTC refuses, such as an old `arch`, stays unknown."""
    # NVRTC reads only C++, but passes inline assembly on as it is. So the module goes between the
    # end of one empty kernel and the start of another.
    (arch,) = re.findall(r"^\.target (\w+)", code.binary.decode(), re.MULTILINE)
    module = _HEADER.sub("", code.binary.decode())
    text = json.dumps(f"ret; }}\n{module}\n.entry after() {{", ensure_ascii=False)
    source = f'extern "C" __global__ void before() {{ asm volatile({text}); }}'
    try:
        options = [f"-arch={arch}", "--ptxas-options=-v"]
        if nvrtc_version() >= _NVRTC_WITH_CACHE:
            options.append("--no-cache")  # From its cache it would give no report.
        _, log = compile_source(source.encode(), options, capability=0)
    except (CompileError, UnsupportedError):
        return code.resources
    report = log.partition(f"entry function '{code.entry}'")[2].partition("entry function")[0]
    frames = [tuple(map(int, frame)) for frame in _FRAME.findall(report)]
    registers = re.search(r"Used (\d+) registers", report)
    if not (frames and registers):
        return code.resources
    with_calls = re.search(r"(\d+) bytes cumulative stack size", report)
    return replace(
        code.resources,
        registers=int(registers[1]),
        spill_bytes=sum(spilt for _, spilt in frames),
        stack_bytes=int(with_calls[1]) if with_calls else frames[0][0],
    )
