"""One context's routines. A library is loaded when one of its routines is first looked up."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from crossqueue.plugin.routines import Routine
from crossqueue.plugin.streams import StreamContext
from crossqueue_cuda.libraries.blas import Blas
from crossqueue_cuda.libraries.fft import Fft
from crossqueue_cuda.libraries.solver import Solver
from crossqueue_cuda.toolkit import has_library

_LIBRARIES = {
    "matmul": "cuBLAS",
    "fft": "cuFFT",
    **dict.fromkeys(("gesv", "potrf", "heev", "gesvd", "geqrf", "ungqr"), "cuSOLVER"),
}


class Catalogue(Mapping[str, Routine]):
    def __init__(self, context: StreamContext, driver_version: int) -> None:
        self._driver_version = driver_version
        blas = Blas(context)
        self._libraries = {"cuBLAS": blas, "cuSOLVER": Solver(context, blas), "cuFFT": Fft(context)}
        self._routines = {
            name: Routine(title, self._libraries[title].checked(name))
            for name, title in _LIBRARIES.items()
        }

    def __getitem__(self, name: str) -> Routine:
        if not has_library(_LIBRARIES[name], self._driver_version):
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
