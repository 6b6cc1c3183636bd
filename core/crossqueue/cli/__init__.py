"""The `crossqueue` command. Each subcommand is a module with a function `run(options)`."""

import argparse
import importlib
import io
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import crossqueue as xq

__all__ = ["main"]

MAX_SIDE = 8192
MAX_STEPS = 1_000_000


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and give its status.

    >>> main(["ls"])  # doctest: +SKIP
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # File names can be any bytes.
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.command is None:
        parser.print_help()
        return 0
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _tell(f"warning: {message}")
        try:
            importlib.import_module(f"{__name__}.{options.command}").run(options)
        except KeyboardInterrupt:
            _tell("interrupted")
            return 130
        except BrokenPipeError:
            return 1
        except (xq.Error, OSError, MemoryError) as error:
            _tell(f"error: {str(error) or 'the host is out of memory: use a smaller --size'}")
            return 1
    return 0


def _tell(message: str) -> None:
    print(f"crossqueue: {message}", file=sys.stderr)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"crossqueue: error: {message} (see {self.prog} --help)\n")


def _between(low: int, high: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        try:
            if low <= int(text) <= high:
                return int(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {low} to {high}")

    return convert


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="crossqueue", description="One Python kernel for CPUs and GPUs.")
    parser.add_argument("--version", action="version", version=f"crossqueue {xq.__version__}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=f"{summary}.")

    ls = command("ls", "List the devices, and say why a backend has none")
    ls.add_argument("-v", "--verbose", action="store_true", help="add limits and features")

    demo = command("demo", "Let heat spread through a picture, check the result, and write a PNG")
    demo.add_argument(
        "image", nargs="?", type=Path, metavar="IMAGE", help="default: a built-in scene"
    )
    demo.add_argument(
        "-o", "--output", type=Path, default="heat.png", metavar="PNG", help="default: heat.png"
    )
    demo.add_argument("--size", type=_between(8, MAX_SIDE), help="cells along the longer side")
    demo.add_argument("--steps", type=_between(1, MAX_STEPS), help="time steps")

    bench = command("bench", "Measure a device beside NumPy, with every result checked")
    bench.add_argument(
        "--size", type=_between(16, 2 * MAX_SIDE), help="a large array has SIZE x SIZE numbers"
    )

    cache = command("cache", "Show or clear the compiled kernels on disk")
    cache.add_argument("action", nargs="?", choices=["show", "clear"], default="show")

    for each in (demo, bench):
        each.add_argument(
            "-d", "--device", metavar="SELECTOR", help="such as cuda:0; default: the best allowed"
        )
    for each in (ls, bench):
        each.add_argument("--json", action="store_true", help="print JSON, for a program to read")
    return parser
