"""The state spaces that a block sees, as windows in one checked, generic address space."""

import ctypes

import numpy as np
from numpy.lib.array_utils import byte_bounds

from .parsing import LOCAL_STRIDE, RESERVED, EmulationError

WINDOWS = {"shared": 1 << 60, "local": 2 << 60, "param": 3 << 60}
SHARED = WINDOWS["shared"]
GARBAGE = 0xFF  # A NaN in every floating-point type.


class Memory:
    def __init__(self, kernel, threads, shared_bytes, parameters, arrays):
        shared = np.full(kernel.sizes["shared"] + shared_bytes - RESERVED, GARBAGE, "u1")
        self.regions = [
            (SHARED + RESERVED, shared),
            (WINDOWS["param"], np.frombuffer(bytes(parameters), "u1")),
        ]
        for array in (*arrays, *kernel.tables):
            low, high = byte_bounds(array)
            span = np.frombuffer((ctypes.c_uint8 * (high - low)).from_address(low), "u1")
            span.flags.writeable = array.flags.writeable
            self.regions.append((low, span))
        for thread in range(threads if kernel.sizes["local"] else 0):
            start = WINDOWS["local"] + thread * LOCAL_STRIDE
            self.regions.append((start, np.full(kernel.sizes["local"], GARBAGE, "u1")))

    def load(self, addresses, size, align=None):
        """Give a row of `size` bytes for each address."""
        rows = np.empty((len(addresses), size), "u1")
        for which, region, indices in self._pieces(addresses, size, align or size):
            rows[which] = region[indices]
        return rows

    def store(self, addresses, rows):
        for which, region, indices in self._pieces(addresses, rows.shape[1], rows.shape[1]):
            if not region.flags.writeable:
                raise EmulationError(f"{self._name(addresses[which][0])} is read-only")
            region[indices] = rows[which]

    def spoil(self, addresses, size):
        self.store(addresses, np.full((len(addresses), size), GARBAGE, "u1"))

    def watch(self, addresses, size):
        """Load for an asynchronous reader. Also give a check, to call when it has finished."""
        rows = self.load(addresses, size)

        def check(reader):
            changed = (self.load(addresses, size) != rows).any(axis=1)
            if changed.any():
                place = self._name(addresses[changed][0])
                raise EmulationError(f"{place} changed while it was read by {reader.where}")

        return rows, check

    def check_alignment(self, addresses, align):
        if (wrong := addresses & (align - 1)).any():
            raise EmulationError(
                f"{self._name(addresses[wrong != 0][0])} is not aligned to {align}"
            )

    def _pieces(self, addresses, size, align):
        self.check_alignment(addresses, align)
        left = np.arange(len(addresses))
        while len(left):
            first = int(addresses[left[0]])
            for start, region in self.regions:
                if start <= first <= start + len(region) - size:
                    break
            else:
                raise EmulationError(f"{size} bytes at {self._name(first)} are out of bounds")
            offsets = addresses[left] - start
            inside = (offsets >= 0) & (offsets <= len(region) - size)
            yield left[inside], region, offsets[inside, None] + np.arange(size)
            left = left[~inside]

    def _name(self, address):
        for space, start in WINDOWS.items():
            if address >> 60 == start >> 60:
                return f"{space} address {address - start}"
        starts = [start for start, _ in self.regions[2:]]
        index = min(range(len(starts)), key=lambda i: abs(int(address) - starts[i]), default=None)
        near = "" if index is None else f" (memory[{index}] {int(address) - starts[index]:+})"
        return f"global address {address:#x}{near}"


def swizzled(addresses, span):
    """Permute the 16-byte chunks in each `span` bytes by bits 7 and up of the address itself."""
    return addresses ^ (addresses >> 3 & max(span - 16, 0))
