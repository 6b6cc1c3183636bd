"""How the commands print. Names of files and devices are text, never rich's markup."""

import sys
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn
from rich.table import Column, Table

_PIPE_WIDTH = 200


def table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: int) -> None:
    """Print a table whose first `left` columns are words, and whose others are figures."""
    columns = [
        Column(header, justify="left" if number < left else "right", overflow="fold")
        for number, header in enumerate(headers)
    ]
    made = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        made.add_row(*row)
    width = None if sys.stdout.isatty() else _PIPE_WIDTH
    Console(markup=False, emoji=False, highlight=False, width=width).print(made)


def progress() -> Progress:
    """Make bars on standard error. They have no thread, which would disturb what is timed."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
    return Progress(*columns, console=Console(stderr=True), auto_refresh=False)


def figure(value: float) -> str:
    """Write a number with three significant digits, or all that it has before the point."""
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def seconds(value: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if value >= scale:
            return f"{figure(value / scale)} {unit}"
    return f"{figure(value / 1e-6)} us"


def size(nbytes: int) -> str:
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if nbytes >= scale:
            return f"{figure(nbytes / scale)} {unit}"
    return f"{nbytes} bytes"
