"""Optimisation barriers in LLVM's text, for four faults of the compiler in Intel's CPU runtime.

Each mixes in the launch's global offset, which is 0, and which no compiler knows.
"""

import re

_OFFSET = "@_Z17get_global_offsetj"
_SIGN_STEP = re.compile(
    r"  (%\S+) = (?:(sub (i\d+) )(0)(, %\S+)|(mul (i\d+) %\S+, )(-1)()|(ashr (i\d+) %\S+, )(\d+)())"
)
_ACCESS = re.compile(
    r"  (?:%\S+ = load (?:float|double)|store (float|double) (\S+)), (ptr[^,]*)(.*)"
)
_NEGATION = re.compile(r"  (%\S+) = fneg (float|double) (\S+)")
# Minus one and minus zero, of which the optimiser makes negations, with their line's first type.
_NEGATING = re.compile(r"  (?!%\S+ = phi)[^<]*?\b(float|double)\b[^<]*")
_NEGATIVE = re.compile(r"(?:(float|double) |, )(0x(BFF|800)0{13})\b")
_MAGNITUDES = {"BFF": "1.0", "800": "0.0"}
_EXACT_STEP = re.compile(r"= f(add|sub|mul) (?!contract )|llvm\.fma")
_COSINE = re.compile(r'(  (%\S+) = call spir_func (float|double) @"_Z3cos."\(\w+ )(\S+)(\).*)')
_BRANCH_TARGET = re.compile(r"label %([\w.]+)")


def hidden(text: str) -> str:
    lines = text.split("\n")
    for number in _carried_stores(lines) if _EXACT_STEP.search(text) else ():
        lines[number] = _hide_value(lines[number], f"%carried{number}")
    body = "\n".join(map(_hide_constant, lines))
    if "_Z3sin" in text:
        body = _COSINE.sub(_hide_angle, body)
    if "barrier" in text:
        body = "\n".join(_hide_negation(*each) for each in enumerate(body.split("\n")))
    return f"{body}declare spir_func i64 {_OFFSET}(i32) nounwind\n"


def _zero(name: str, type: str) -> str:
    cast = "bitcast" if type == "i64" else "trunc"
    return (
        f"  {name}.wide = call spir_func i64 {_OFFSET}(i32 0)\n"
        f"  {name}.zero = {cast} i64 {name}.wide to {type}\n"
    )


def _hide_constant(line: str) -> str:
    """The compiler takes the sign of `-x` to be that of `x > 0`, unlike the least integer's."""
    if not (match := _SIGN_STEP.fullmatch(line)):
        return line
    result, before, type, constant, after = (part for part in match.groups() if part is not None)
    return (
        f"{_zero(result, type)}  {result}.hidden = add {type} {result}.zero, {constant}\n"
        f"  {result} = {before}{result}.hidden{after}"
    )


def _hide_value(store: str, name: str) -> str:
    """The compiler reorders a loop's sum or product of floats, with no leave to."""
    match = _ACCESS.fullmatch(store)
    assert match is not None
    type, value, pointer, rest = match.groups()
    return f"{_copied(name, type, value)}  store {type} {name}, {pointer}{rest}"


def _hide_angle(cosine: re.Match[str]) -> str:
    """The compiler merges the sine and the cosine of one angle, and may then crash."""
    call, result, type, angle, rest = cosine.groups()
    return f"{_copied(f'{result}.angle', type, angle)}{call}{result}.angle{rest}"


def _copied(name: str, type: str, value: str) -> str:
    word = "i32" if type == "float" else "i64"
    return (
        f"{_zero(name, word)}  {name}.bits = bitcast {type} {value} to {word}\n"
        f"  {name}.hidden = xor {word} {name}.bits, {name}.zero\n"
        f"  {name} = bitcast {word} {name}.hidden to {type}\n"
    )


def _hide_negation(number: int, line: str) -> str:
    """The compiler keeps one work-item's negated float for all of them, across a barrier."""
    if match := _NEGATION.fullmatch(line):
        return _negated(*match.groups())
    if not (typed := _NEGATING.fullmatch(line)):
        return line
    before = []
    for match in reversed(list(_NEGATIVE.finditer(line))):
        name = f"%negative{number}.{match.start()}"
        before.append(_negated(name, match[1] or typed[1], _MAGNITUDES[match[3]]))
        line = f"{line[: match.start(2)]}{name}{line[match.end(2) :]}"
    return "\n".join([*before, line])


def _negated(result: str, type: str, value: str) -> str:
    word, sign = ("i32", -(2**31)) if type == "float" else ("i64", -(2**63))
    return (
        f"{_zero(result, word)}  {result}.sign = shl {word} {sign}, {result}.zero\n"
        f"  {result}.bits = bitcast {type} {value} to {word}\n"
        f"  {result}.hidden = xor {word} {result}.bits, {result}.sign\n"
        f"  {result} = bitcast {word} {result}.hidden to {type}"
    )


def _carried_stores(lines: list[str]) -> set[int]:
    """Find the stores of floats that a loop's next pass may load. A loop ends in a branch back.

    They are all but those to a variable that the loop sets before it reads it.
    """
    labels: dict[str, int] = {}
    found = set()
    for end, line in enumerate(lines):
        if line.startswith("define "):
            labels = {}
        elif line.endswith(":"):
            labels[line[:-1]] = end
        for start in filter(None, map(labels.get, _BRANCH_TARGET.findall(line))):
            is_fresh: dict[str, bool] = {}
            for number in range(start, end):
                if access := _ACCESS.fullmatch(lines[number]):
                    is_store, pointer = bool(access[1]), access[3]
                    is_fresh.setdefault(pointer, is_store and "%stack" in pointer)
                    if is_store and not is_fresh[pointer]:
                        found.add(number)
    return found
