"""Builds an sdist and manylinux wheels of the core and of each plugin.

conda-forge's compiler links against glibc 2.17 on any Linux, so no container is needed. The core
has a wheel for each Python, since the stable ABI slows a launch. A plugin has one for them all.
"""

import argparse
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PYTHONS = ["3.11", "3.12", "3.13", "3.14"]
POLICY = "manylinux_2_17_x86_64"
TOOLCHAIN = ["gcc_impl_linux-64=14", "sysroot_linux-64=2.17", "patchelf"]


def run(*command: str | Path, **variables: str) -> None:
    """Run a command, and show its output only if it fails."""
    result = subprocess.run(
        command, env=os.environ | variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if result.returncode:
        sys.exit(
            f"{result.stdout.decode(errors='replace')}\n{shlex.join(map(str, command))} failed"
        )


def build_requirements(package: Path) -> list[str]:
    project = tomllib.loads((package / "pyproject.toml").read_text())
    return list(project["build-system"]["requires"])


def build(version: str, packages: list[Path], output: Path, work: Path) -> None:
    """Build packages with one version of Python, each wheel from its sdist."""
    prefix, built = work / "environment", work / "built"
    channel = ["--override-channels", "--channel", "conda-forge"]
    run(
        "micromamba", "create", "-y", "-p", prefix, *channel, f"python={version}", "pip", *TOOLCHAIN
    )
    # This file has the compiler put the temporary folder on each library's search path.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    python = [prefix / "bin/python", "-I", "-m"]
    requirements = {each for package in packages for each in build_requirements(package)}
    run(*python, "pip", "install", "--no-compile", "build", "auditwheel", *requirements)

    compiler = shlex.quote(str(prefix / "bin/x86_64-conda-linux-gnu-gcc"))
    variables = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "CC": compiler,
        "LDSHARED": f"{compiler} -shared",
        # These replace Python's own flags, of which Cython's code counts on the first two.
        "CFLAGS": f"-fwrapv -DNDEBUG {os.environ.get('CFLAGS', '')}",
    }
    for package in packages:
        print(f"Building {package.relative_to(ROOT.parent)} with Python {version}", flush=True)
        run(*python, "build", "--no-isolation", "-o", built, package, **variables)
    for file in built.iterdir():
        if file.name.endswith("-linux_x86_64.whl"):
            run(*python, "auditwheel", "repair", "--plat", POLICY, "-w", output, file, **variables)
        else:
            shutil.copy(file, output)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pythons", nargs="*", default=PYTHONS, metavar="VERSION", help="of Python")
    parser.add_argument("--output", type=Path, default=ROOT / "dist", metavar="FOLDER")
    options = parser.parse_args()
    if (system := f"{sys.platform} {platform.machine()}") != "linux x86_64":
        sys.exit(f"wheels are built on x86-64 Linux, and this is {system}: install from source")
    if not shutil.which("micromamba"):
        sys.exit(
            "micromamba, which fetches the compiler and the Pythons, is not on PATH: install it"
        )

    options.output.mkdir(parents=True, exist_ok=True)
    plugins = sorted(file.parent for file in ROOT.glob("plugins/*/pyproject.toml"))
    for version in options.pythons:
        with tempfile.TemporaryDirectory(prefix="crossqueue-wheels-") as work:
            build(version, [ROOT, *plugins], options.output, Path(work))
        plugins = []
    print(f"The wheels are in {options.output}")


if __name__ == "__main__":
    main()
