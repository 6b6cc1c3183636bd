"""Retarget AMDGPU-flavoured LLVM IR to this CPU, as a shared library that the stand-in loads.

The instructions stay as they are. What changes is what a CPU lacks: address spaces become one,
local memory becomes thread-local, and llvm.amdgcn.* become calls into the stand-in.
"""

import contextlib
import functools
import itertools
import os
import re
import struct
import subprocess
import tempfile
import uuid
from pathlib import Path

from crossqueue.compiler.llvm import codegen

FOLDER = Path(os.environ["HIP_RIG_TWINS"])

_STAND_IN = FOLDER.parent / "libhsa-stand-in.so"
_NAME = r'@(?:"[^"]*"|[\w.$-]+)'
_KERNEL = re.compile(rf"^define [^@]*amdgpu_kernel void ({_NAME})\((.*)\)[^)]*\{{$", re.MULTILINE)
_LOCAL = re.compile(
    rf"^({_NAME}) = .*addrspace\(3\) global (.*?)( undef| poison)?, align \d+", re.M
)
_WAITING = r"@amdgcn_(?:s_barrier|wave_barrier|ds_bpermute|ballot|readlane|readfirstlane)\w*\("
_DYNAMIC_LOCAL_MEMORY = "[65536 x i8]"
_VARIABLES = {
    **{f"{unit}_id_{axis}": "i32" for unit in ("workitem", "workgroup") for axis in "xyz"},
    "implicitarg_ptr": "ptr",
}
_VARIABLE = f"@amdgcn_(?:{'|'.join(_VARIABLES)})"

_REWRITES = [
    (r"^(target|source_filename|attributes|!|@llvm\.compiler\.used).*\n", ""),
    (r",? ![\w.]+ !\d+| #\d+", ""),
    (r", addrspace\(\d\)| addrspace\(\d\)", ""),
    # The CPU would take this as leave for its own estimate of a root, which is NaN at infinity.
    (r"(fdiv [\w ]*?)arcp ", r"\1"),
    (r"\baddrspacecast\b", "bitcast"),
    (r' syncscope\("[^"]*"\)', ""),
    (r" amdgpu_kernel | inreg | immarg(?=[,)])", " "),
    # Each overload of an intrinsic, such as llvm.memcpy.p1.p5, is now the same one.
    (r"@llvm\.(?!amdgcn)[\w.]+", lambda match: re.sub(r"\.p\d", ".p0", match[0])),
    (r"@llvm\.amdgcn[\w.]+", lambda match: "@" + match[0][6:].replace(".", "_")),
    # These intrinsics are variables of the stand-in's.
    (rf"^declare .*{_VARIABLE}\(.*\n", ""),
    (rf"= (?:tail )?call .*(i32|ptr) ({_VARIABLE})\(\)", r"= load \1, ptr \2"),
]


def path_of(code_object):
    """Name the library by FNV-1a over 8-byte words, as loader.cpp does."""
    checksum = 0xCBF29CE484222325
    for word in struct.unpack_from(f"<{len(code_object) // 8}Q", code_object):
        checksum = (checksum ^ word) * 0x100000001B3 % 2**64
        checksum ^= checksum >> 32
    return FOLDER / f"{checksum}.so"


@functools.cache
def identity():
    """Give a text that lasts as long as the folder does."""
    FOLDER.mkdir(exist_ok=True)
    link = FOLDER / "identity"
    with contextlib.suppress(FileExistsError):
        link.symlink_to(uuid.uuid4().hex)
    return os.readlink(link)


def store(code_object, text):
    """Make the twins of a code object's kernels, unless they hold AMDGPU assembly."""
    path = path_of(code_object)
    if path.exists() or re.search(r'\bcall [^"\n]* asm ', text):
        return
    llvm = codegen.binding()
    job = codegen.Job(
        retarget(text),
        triple=llvm.get_process_triple(),
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        passes=(),
        level=1,
        relocation="pic",
    )
    identity()
    with tempfile.TemporaryDirectory(dir=FOLDER) as work:
        Path(work, "twin.o").write_bytes(codegen.run(job).binary)
        link = ["ld", "-shared", "-Bsymbolic", "twin.o", _STAND_IN, "-o", "twin.so"]
        subprocess.run(link, cwd=work, check=True, env={"PATH": os.defpath})
        Path(work, "twin.so").replace(path)


def retarget(text):
    """Give a module for the CPU, with a `Twin` (see stand_in.h) named KERNEL.twin for each."""
    local_arrays = {}

    def make_thread_local(match):
        name, type, initialised = match.groups()
        local_arrays[name] = type if initialised else _DYNAMIC_LOCAL_MEMORY
        return f"{name} = internal thread_local global {local_arrays[name]} undef, align 16"

    text = _LOCAL.sub(make_thread_local, text)
    kernels = _KERNEL.findall(text)
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text, flags=re.MULTILINE)
    text, cooperates = _number_sites(text)
    parts = [text, _poisoner(local_arrays), *(_twin(*kernel, cooperates) for kernel in kernels)]
    for name, type in _VARIABLES.items():
        parts.append(f"@amdgcn_{name} = external thread_local(initialexec) global {type}")
    return _without_repeated_declarations("\n".join(parts))


def _number_sites(text):
    """Give each call at which work-items meet a number, as its first argument."""
    sites = itertools.count()

    def number(match):
        first = "i32" if match[0].startswith("declare") else f"i32 {next(sites)}"
        return match[1] + first + (")" if match[2] else ", ")

    text, count = re.subn(rf"^(.*{_WAITING})(\))?", number, text, flags=re.MULTILINE)
    return text, count > 0


def _size(type):
    return f"ptrtoint (ptr getelementptr ({type}, ptr null, i32 1) to i64)"


def _poisoner(local_arrays):
    calls = "".join(
        f"  call void @llvm.memset.p0.i64(ptr {name}, i8 -91, i64 {_size(type)}, i1 false)\n"
        for name, type in local_arrays.items()
    )
    return (
        "declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)\n"
        f"define internal void @rig.poison() {{\n{calls}  ret void\n}}\n"
    )


def _twin(symbol, parameters, cooperates):
    """Read a kernel's arguments from their natural places in the buffer that HIP packed."""
    name = symbol[1:].strip('"')
    fields, lines, arguments = [], [], []
    for number, parameter in enumerate(re.findall(r"([^,(]+(?:\(.*?\)[^,(]*)*),? ?", parameters)):
        by_reference = re.search(r"byref\((.*?)\) align", parameter)
        type = parameter.split()[0]
        fields.append(by_reference[1] if by_reference else type)
        lines.append(f'%at{number} = getelementptr %"{name}.row", ptr %row, i32 0, i32 {number}')
        lines.append(f"%value{number} = load {type}, ptr %at{number}")
        arguments.append(f"{type} %{'at' if by_reference else 'value'}{number}")
    # On a GPU too, the hidden arguments follow the kernel's own.
    lines.append(f'%hidden = getelementptr %"{name}.row", ptr %row, i32 0, i32 {len(fields)}')
    lines.append("store ptr %hidden, ptr @amdgcn_implicitarg_ptr")
    lines.append(f"call void {symbol}({', '.join(arguments)})")
    body = "".join(f"  {line}\n" for line in lines)
    return (
        f'%"{name}.row" = type {{{", ".join([*fields, "i64"])}}}\n'
        f'define internal void @"{name}.run"(ptr %row) {{\n{body}  ret void\n}}\n'
        f'@"{name}.twin" = constant {{ptr, ptr, i32}} '
        f'{{ptr @"{name}.run", ptr @rig.poison, i32 {int(cooperates)}}}'
    )


def _without_repeated_declarations(text):
    seen = set()

    def keep_first(match):
        repeated = match[1] in seen
        seen.add(match[1])
        return "" if repeated else match[0]

    return re.sub(rf"^declare [^@]*({_NAME}).*\n", keep_first, text, flags=re.MULTILINE)
