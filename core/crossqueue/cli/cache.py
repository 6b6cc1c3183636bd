"""`crossqueue cache`: the compiled kernels on disk."""

from argparse import Namespace

from crossqueue.cli import display
from crossqueue.compiler import cache


def run(options: Namespace) -> None:
    count, nbytes = cache.usage()
    contents = f"{count} compiled kernel{'' if count == 1 else 's'}, {display.size(nbytes)}"
    if options.action == "clear":
        cache.clear()
        print(f"Removed {contents}, from {cache.directory()}")
    else:
        print(f"{contents}, in {cache.directory()}")
