"""The ctypes bindings, against Level Zero's real header as the C compiler reads it."""

import ctypes
import os
import re
import subprocess

import pytest

from crossqueue_level_zero import api, header

pytestmark = pytest.mark.backend("level_zero")

STRUCTURES = [
    value
    for value in vars(header).values()
    if isinstance(value, type) and issubclass(value, ctypes.Structure)
    if value is not header.Tagged
]


def snake(structure):
    return re.sub(r"(?<!^)([A-Z])", r"_\1", structure.__name__).lower()


def c_name(structure):
    return f"ze_{snake(structure)}_t"


def refuted(claims):
    """Give the compiler's complaints about the claims that do not hold."""
    lines = ["#include <ze_api.h>", "#include <string_view>", "#include <tuple>"]
    lines.append("template <class... A> std::tuple<A...> parameters(ze_result_t (*)(A...));")
    lines.append("#define PARAMETERS(f) decltype(parameters(f))")
    lines.append("#define PARAMETER(f, n) std::tuple_element_t<n, PARAMETERS(f)>")
    lines.append("#define POINTEE(f, n) std::remove_cv_t<std::remove_pointer_t<PARAMETER(f, n)>>")
    lines += [f"static_assert({claim});" for claim in claims]
    headers = os.path.join(os.environ["ZE_RIG"], "sid/usr/include/level_zero")
    command = ["g++", "-std=c++17", "-fsyntax-only", "-I", headers, "-x", "c++", "-"]
    return subprocess.run(command, input="\n".join(lines), text=True, capture_output=True).stderr


def test_a_false_claim_is_refuted():
    assert "static assertion failed" in refuted(["sizeof(ze_group_count_t) == 16"])


def test_constants():
    claims = [f"ZE_RESULT_{result.name} == {result.value}" for result in header.Result]
    for name, value in vars(header).items():
        if name.isupper() and isinstance(value, int):
            claims.append(f"ZE_{name} == {value}")
        elif name.isupper() and isinstance(value, bytes):
            claims.append(f'std::string_view(ZE_{name}) == "{value.decode()}"')
    assert len(claims) > 50
    assert refuted(claims) == ""


def test_structures():
    claims = []
    for structure in STRUCTURES:
        name = c_name(structure)
        claims.append(f"sizeof({name}) == {ctypes.sizeof(structure)}")
        claims.append(f"alignof({name}) == {ctypes.alignment(structure)}")
        for field, _ in structure._fields_:
            place = getattr(structure, field)
            claims.append(f"offsetof({name}, {field}) == {place.offset}")
            claims.append(f"sizeof({name}::{field}) == {place.size}")
        if issubclass(structure, header.Tagged):
            tag = snake(structure).upper() + "_1_2" * (structure is header.DeviceProperties)
            claims.append(f"ZE_STRUCTURE_TYPE_{tag} == {structure().stype}")
    assert len(STRUCTURES) > 20
    assert refuted(claims) == ""


def test_signatures():
    claims = []
    for function, parameters in (api.SIGNATURES | api.LATER_SIGNATURES).items():
        claims.append(f"std::tuple_size_v<PARAMETERS({function})> == {len(parameters)}")
        for number, parameter in enumerate(parameters):
            where = f"({function}, {number})"
            pointee = getattr(parameter, "_type_", None)
            is_pointer = pointee in ("P", "z") or isinstance(pointee, type)
            claims.append(f"sizeof(PARAMETER{where}) == {ctypes.sizeof(parameter)}")
            claims.append(f"std::is_pointer_v<PARAMETER{where}> == {int(is_pointer)}")
            if pointee in STRUCTURES:
                claims.append(f"std::is_same_v<POINTEE{where}, {c_name(pointee)}>")
            elif isinstance(pointee, type):
                claims.append(f"sizeof(POINTEE{where}) == {ctypes.sizeof(pointee)}")
    for function, answer in api.QUERIES.items():
        claims.append(f"std::tuple_size_v<PARAMETERS({function})> == 2")
        claims.append(f"sizeof(POINTEE({function}, 1)) == {ctypes.sizeof(answer)}")
    assert refuted(claims) == ""


@pytest.mark.parametrize(
    ("code", "error", "text"),
    [
        (0x7000_0001, api.DriverError, "ZE_RESULT_ERROR_DEVICE_LOST .* lost for good"),
        (0x7000_0003, api.OutOfMemoryError, "ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY"),
        (0x7800_0099, api.DriverError, "zeInit failed with result 0x78000099"),
    ],
)
def test_a_result_becomes_an_error(code, error, text):
    with pytest.raises(error, match=text):
        raise api.make_error("zeInit", code)
