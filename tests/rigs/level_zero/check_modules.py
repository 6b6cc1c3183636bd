"""Give each SPIR-V module in a folder to spirv-val, and to Intel's driver and offline compiler.

usage: check_modules.py FOLDER [--sample N]

The driver builds for Ponte Vecchio. ocloc builds for Arc, or for Ponte Vecchio where a module needs
float64. With --sample, those two each take a different N modules, evenly spread by size.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from crossqueue import Error
from crossqueue_level_zero import hooks

NEEDS_FLOAT64 = (2 << 16 | 17).to_bytes(4, "little") + (10).to_bytes(4, "little")
WITHOUT_HARDWARE = {
    "NEOReadDebugKeys": "1",
    "SetCommandStreamReceiver": "1",
    "ProductFamilyOverride": "pvc",
    "HardwareInfoOverride": "8x8x8",
    "ZE_ENABLE_ALT_DRIVERS": "libze_intel_gpu.so.1",
}


def complaint(*command):
    result = subprocess.run(command, capture_output=True, text=True)
    return f"status {result.returncode}\n{result.stdout}{result.stderr}" * bool(result.returncode)


def validate(module):
    return complaint("spirv-val", "--target-env", "spv1.2", module)


def compile_offline(module):
    device = "pvc" if NEEDS_FLOAT64 in module.read_bytes()[:256] else "dg2"
    return complaint("ocloc", "compile", "-spirv_input", "-file", module, "-device", device)


def build_in_driver(module):
    os.environ.update(WITHOUT_HARDWARE)
    (device,) = hooks.get_platforms()[0].devices()
    options = ["-ze-fp32-correctly-rounded-divide-sqrt"]
    try:
        device.default_context().build(module.read_bytes(), None, options).release(owned=True)
    except Error as error:
        return str(error)
    return ""


def spread(modules, count, phase):
    if count is None or count >= len(modules):
        return modules
    return [modules[int((n + phase) * len(modules) / count)] for n in range(count)]


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample", type=int)
    arguments = parser.parse_args()
    modules = sorted(arguments.folder.resolve().glob("*.spv"), key=os.path.getsize)
    if not modules:
        sys.exit(f"{arguments.folder} has no modules")
    failed = False
    # Both of Intel's compilers leave files in the working folder.
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(2) as pool:
        os.chdir(folder)
        for name, run, check, chosen in (
            ("spirv-val", pool.map, validate, modules),
            ("ocloc", pool.map, compile_offline, spread(modules, arguments.sample, 0.25)),
            ("Intel's driver", map, build_in_driver, spread(modules, arguments.sample, 0.75)),
        ):
            start = time.monotonic()
            answers = zip(chosen, run(check, chosen), strict=True)
            refusals = [f"{module}: {text}" for module, text in answers if text]
            seconds = time.monotonic() - start
            taken = f"{len(chosen) - len(refusals)} of {len(chosen)}"
            print(
                f"{name} took {taken} modules in {seconds:.0f} s", *refusals, sep="\n", flush=True
            )
            failed = failed or bool(refusals)
    sys.exit(failed)


if __name__ == "__main__":
    main()
