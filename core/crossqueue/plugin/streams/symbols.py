"""Finding a C++ kernel by the name that its author gave it."""

import ctypes
from collections.abc import Sequence

from crossqueue.errors import ArgumentError


def match_symbol(name: str, symbols: Sequence[str]) -> str | None:
    """Find the mangled name of a C++ kernel: `f`, `space::f<float>`, or `f(float*, int)`."""
    wanted = "".join(name.split())
    matches = {}
    for symbol in symbols:
        # Only a template's mangled name holds its result type.
        declaration = _demangle(symbol).removeprefix("void ")
        signature = "".join(declaration.replace("(anonymous namespace)::", "").split())
        if signature == wanted or signature.startswith(wanted + "("):
            matches[symbol] = declaration
    if len(matches) > 1:
        raise ArgumentError(
            f"the kernel {name!r} is overloaded: ask for {' or '.join(sorted(matches.values()))}"
        )
    return next(iter(matches), None)


def _demangle(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    library = ctypes.CDLL("libstdc++.so.6")
    demangle = library["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    text = demangle(symbol.encode(), None, None, None)
    if text is None:
        return symbol
    try:
        return ctypes.string_at(text).decode()
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))
