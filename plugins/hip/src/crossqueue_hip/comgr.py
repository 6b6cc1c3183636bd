"""ROCm's code object manager: its linker, its own LLVM, and its reader of kernel metadata.

AMD's bindings for it bring a second LLVM, and know only its newest numbering, so this uses ctypes.
The file is also the program of a child process, so it imports only the standard library.
"""

import contextlib
import ctypes
import pickle
import subprocess
import sys
from collections.abc import Iterator, Sequence
from ctypes import byref, c_char_p, c_size_t, c_uint64
from typing import Any, Literal, TypeAlias

Action: TypeAlias = Literal["object", "assembly", "link"]

_SOURCE, _LOG, _BITCODE, _RELOCATABLE, _EXECUTABLE, _FAT_BINARY = 0x1, 0x5, 0x6, 0x7, 0x8, 0x10
_STRING, _MAP, _LIST = 1, 2, 3
_ISA_PREFIX = "amdgcn-amd-amdhsa--"
_TIME_LIMIT_SECONDS = 300

# Each action's number in comgr 2, its input's name and kind, and its output's kind. comgr 3
# dropped two earlier actions, and closed the gaps.
_ACTIONS = {
    "object": (6, b"kernel.ll", _BITCODE, _RELOCATABLE),
    "assembly": (7, b"kernel.ll", _BITCODE, _SOURCE),
    "link": (9, b"kernel.o", _RELOCATABLE, _EXECUTABLE),
}
_DROPPED_ACTIONS = 2

_VisitEntry = ctypes.CFUNCTYPE(ctypes.c_int, c_uint64, c_uint64, ctypes.c_void_p)


class ComgrError(Exception):
    """A call failed. The text is comgr's log, where there is one."""


class _BundleEntry(ctypes.Structure):
    _fields_ = (("isa", c_char_p), ("size", c_size_t), ("offset", c_uint64))


class Comgr:
    """The library. Each of its handles is a struct that holds one uint64."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._library = ctypes.CDLL(path)
        major, minor = c_size_t(), c_size_t()
        self._library.amd_comgr_get_version(byref(major), byref(minor))
        self.version = (major.value, minor.value)

    def knows(self, arch: str) -> bool:
        """Say whether this release has heard of an architecture."""
        with self._own("create_action_info", "destroy_action_info") as info:
            return not self._library.amd_comgr_action_info_set_isa_name(info, _isa(arch))

    def run(self, action: Action, code: bytes, arch: str, options: Sequence[str] = ()) -> bytes:
        """Turn LLVM IR into an object or into assembly, or link an object into a code object."""
        number, name, input_kind, output_kind = _ACTIONS[action]
        if self.version[0] >= 3:
            number -= _DROPPED_ACTIONS
        with (
            self._data(input_kind, code) as data,
            self._own("create_data_set", "destroy_data_set") as inputs,
            self._own("create_data_set", "destroy_data_set") as outputs,
            self._own("create_action_info", "destroy_action_info") as info,
        ):
            self._call("set_data_name", data, name)
            self._call("data_set_add", inputs, data)
            self._call("action_info_set_isa_name", info, _isa(arch))
            words = (c_char_p * len(options))(*(option.encode() for option in options))
            self._call("action_info_set_option_list", info, words, c_size_t(len(options)))
            self._call("action_info_set_logging", info, True)
            if self._library.amd_comgr_do_action(number, info, inputs, outputs):
                raise ComgrError(self._result(outputs, _LOG).decode(errors="replace").strip())
            return self._result(outputs, output_kind)

    def run_isolated(self, action: Action, code: bytes, arch: str, options: Sequence[str]) -> bytes:
        """Do `run` in a child process, which an error of LLVM's may end."""
        try:
            child = subprocess.run(
                [sys.executable, "-I", "-S", __file__, self._path],
                input=pickle.dumps((action, code, arch, list(options))),
                capture_output=True,
                timeout=_TIME_LIMIT_SECONDS,
            )
        except (OSError, subprocess.TimeoutExpired) as failure:
            raise ComgrError(str(failure)) from failure
        if child.returncode:
            log = child.stderr.decode(errors="replace").partition("PLEASE submit")[0].strip()
            raise ComgrError(log or f"ROCm's compiler ended with status {child.returncode}")
        return child.stdout

    def unbundle(self, bundle: bytes, arch: str) -> bytes | None:
        """Give the code object that an offload bundle holds for an architecture, if any."""
        entry = _BundleEntry(isa=_isa(arch))
        with self._data(_FAT_BINARY, bundle) as data:
            self._call("lookup_code_object", data, byref(entry), c_size_t(1))
        return bundle[entry.offset : entry.offset + entry.size] if entry.size else None

    def metadata(self, code_object: bytes) -> Any:
        """Give a code object's metadata, as dicts, lists and strings."""
        with (
            self._data(_EXECUTABLE, code_object) as data,
            self._own("get_data_metadata", "destroy_metadata", data) as root,
        ):
            return self._convert(root)

    def _convert(self, node: c_uint64) -> Any:
        kind = ctypes.c_int()
        self._call("get_metadata_kind", node, byref(kind))
        if kind.value == _STRING:
            return self._read("get_metadata_string", node).rstrip(b"\0").decode(errors="replace")
        if kind.value == _MAP:
            return self._convert_map(node)
        if kind.value != _LIST:
            return None
        count = c_size_t()
        self._call("get_metadata_list_size", node, byref(count))
        items = []
        for index in range(count.value):
            with self._own(
                "index_list_metadata", "destroy_metadata", node, c_size_t(index)
            ) as item:
                items.append(self._convert(item))
        return items

    def _convert_map(self, node: c_uint64) -> dict[str, Any]:
        entries = {}

        def visit(key: int, value: int, unused: object) -> int:
            entries[self._convert(c_uint64(key))] = self._convert(c_uint64(value))
            return 0

        self._call("iterate_map_metadata", node, _VisitEntry(visit), None)
        return entries

    def _call(self, name: str, *arguments: object) -> None:
        status = getattr(self._library, f"amd_comgr_{name}")(*arguments)
        if status:
            raise ComgrError(f"amd_comgr_{name} failed with status {status}")

    @contextlib.contextmanager
    def _own(self, create: str, destroy: str, *arguments: object) -> Iterator[c_uint64]:
        handle = c_uint64()
        self._call(create, *arguments, byref(handle))
        try:
            yield handle
        finally:
            self._call(destroy, handle)

    @contextlib.contextmanager
    def _data(self, kind: int, contents: bytes) -> Iterator[c_uint64]:
        with self._own("create_data", "release_data", kind) as data:
            self._call("set_data", data, c_size_t(len(contents)), contents)
            yield data

    def _result(self, outputs: c_uint64, kind: int) -> bytes:
        with self._own("action_data_get_data", "release_data", outputs, kind, c_size_t(0)) as data:
            return self._read("get_data", data)

    def _read(self, getter: str, handle: c_uint64) -> bytes:
        size = c_size_t()
        self._call(getter, handle, byref(size), None)
        contents = ctypes.create_string_buffer(size.value)
        self._call(getter, handle, byref(size), contents)
        return contents.raw


def _isa(arch: str) -> bytes:
    return (_ISA_PREFIX + arch).encode()


def _serve(path: str) -> None:
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    try:
        sys.stdout.buffer.write(Comgr(path).run(*pickle.load(sys.stdin.buffer)))
    except ComgrError as failure:
        sys.exit(str(failure))


if __name__ == "__main__":
    _serve(sys.argv[1])
