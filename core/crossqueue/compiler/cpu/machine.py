"""The processors that code can be made for."""

import dataclasses
import functools
import platform
from dataclasses import dataclass
from pathlib import Path

from crossqueue import forks
from crossqueue.compiler.llvm import codegen
from crossqueue.errors import ArgumentError, UnsupportedError


@dataclass(frozen=True, slots=True)
class Machine:
    """A processor, and what its vector unit does in one instruction."""

    triple: str
    vector_bits: int
    masked_load_bits: int = 128
    """The narrowest element that it loads and stores under a mask."""
    has_mask_registers: bool = False
    """Masks cost nothing, and it scatters and gathers."""
    converts_float16: bool = True
    cpu: str = ""
    features: str = ""
    streams_from: int = 0
    """The size in bytes from which an array is best written past the caches, or 0 for none."""

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith("aarch64")

    @property
    def vector_registers(self) -> int:
        return 32 if self.has_mask_registers or self.is_arm else 16

    @property
    def gathers_slowly(self) -> bool:
        """Whether a load for each lane beats its gather, as it does several times over on Zen."""
        return self.cpu.startswith("znver")

    @property
    def converts_int64(self) -> bool:
        return self.has_mask_registers or self.is_arm


_X86 = "x86_64-unknown-linux-gnu"
_SSE = Machine(_X86, 128, converts_float16=False)
_AVX2 = Machine(_X86, 256, masked_load_bits=32)
_AVX512 = Machine(_X86, 512, masked_load_bits=8, has_mask_registers=True)
_NEON = Machine("aarch64-unknown-linux-gnu", 128)

# LLVM ends the process on a name that it does not know, and has no way to list them.
_NAMES = {
    _SSE: "x86-64 x86-64-v2",
    _AVX2: "x86-64-v3 haswell broadwell skylake alderlake meteorlake znver1 znver2 znver3",
    _AVX512: "x86-64-v4 skylake-avx512 cascadelake icelake-server sapphirerapids emeraldrapids "
    "graniterapids znver4 znver5",
    _NEON: "aarch64 cortex-a72 cortex-a76 neoverse-n1 neoverse-n2 neoverse-v1 neoverse-v2 "
    "apple-m1 apple-m2",
}
_MACHINES = {name: kind for kind, names in _NAMES.items() for name in names.split()}


def named(arch: str) -> Machine:
    """Give the processor that LLVM knows by a name."""
    name = arch.strip().lower() if isinstance(arch, str) else arch
    if name == native().cpu and name not in _MACHINES:
        return native()
    if name not in _MACHINES:
        raise ArgumentError(
            f"{arch!r} is not a known processor: leave it out for this machine's, or use one of "
            + ", ".join(_MACHINES)
        )
    return dataclasses.replace(_MACHINES[name], cpu="generic" if name == "aarch64" else name)


@functools.cache
def native() -> Machine:
    """Give this machine's processor, without what its operating system has switched off."""
    with forks.postponed():
        llvm = codegen.binding()
    features = llvm.get_host_cpu_features()
    if platform.machine() == "aarch64":
        kind = _NEON
    elif platform.machine() != "x86_64":
        raise UnsupportedError(
            f"kernels compile for x86-64 and AArch64 processors, and this one is "
            f"{platform.machine()}: use a GPU or the debug backend"
        )
    elif all(features.get(f"avx512{part}") for part in ("f", "bw", "dq", "vl")):
        kind = _AVX512
    elif all(features.get(name) for name in ("avx2", "fma", "f16c")):
        kind = _AVX2
    else:
        kind = _SSE
    cpu = llvm.get_host_cpu_name()
    # Such stores spare reading each line first. The gain is measured only on AMD's processors.
    streams_from = 2 * _last_cache_bytes() if cpu.startswith("znver") else 0
    return dataclasses.replace(
        kind, cpu=cpu, features=features.flatten(), streams_from=streams_from
    )


def _last_cache_bytes() -> int:
    """Add up the third-level caches, or give 0 if the system does not tell."""
    try:
        sizes = {
            (cache / "shared_cpu_list").read_text(): (cache / "size").read_text()
            for cache in Path("/sys/devices/system/cpu").glob("cpu[0-9]*/cache/index3")
        }
        return 1024 * sum(int(size.strip().removesuffix("K")) for size in sizes.values())
    except (OSError, ValueError):
        return 0
