"""One context's routines. A library is loaded when one of its routines is first looked up."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Mapping

from cuda import pathfinder

from crossqueue.plugin.routines import Routine
from crossqueue.plugin.streams import StreamContext
from crossqueue_cuda.libraries.blas import Blas
from crossqueue_cuda.libraries.fft import Fft
from crossqueue_cuda.libraries.solver import Solver

_LIBRARIES = {
    "matmul": "cuBLAS",
    "fft": "cuFFT",
    **dict.fromkeys(("gesv", "potrf", "heev", "gesvd", "geqrf", "ungqr"), "cuSOLVER"),
}


@functools.cache
def _is_installed(library: str) -> bool:
    try:
        pathfinder.load_nvidia_dynamic_lib(library.lower())
    except pathfinder.DynamicLibNotFoundError:
        return False
    return True


class Catalogue(Mapping[str, Routine]):
    def __init__(self, context: StreamContext) -> None:
        blas = Blas(context)
        self._libraries = {"cuBLAS": blas, "cuSOLVER": Solver(context, blas), "cuFFT": Fft(context)}
        self._routines = {
            name: Routine(title, self._libraries[title].checked(name))
            for name, title in _LIBRARIES.items()
        }

    def __getitem__(self, name: str) -> Routine:
        if not _is_installed(_LIBRARIES[name]):
            raise KeyError(name)
        return self._routines[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in _LIBRARIES if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def close(self) -> None:
        """Destroy the handles, while the context lives."""
        for library in self._libraries.values():
            library.close()
