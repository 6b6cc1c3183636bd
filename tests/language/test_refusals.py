"""Whatever a kernel cannot do is a `CompileError` with the file, the line, a caret and a remedy."""

import math
import random
import textwrap
from typing import NamedTuple

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler.frontend import unsupported
from crossqueue.compiler.pipeline import translate
from crossqueue.compiler.signature import ArrayType, ReductionType, ScalarType, Signature
from crossqueue.compiler.target import Target


class Plain(Target):
    backend, arch, traits, subgroup_size = "host", "plain", frozenset({"host"}), 4

    def generate(self, function, *, listing=False):
        raise AssertionError("the tests stop at the IR")


class Pair(NamedTuple):
    first: object
    second: object


class Derived(Pair):
    pass


class Shadowing(Pair):
    first = property(print)


class Vector(NamedTuple):
    x: object
    y: object
    __add__ = __rmul__ = __eq__ = __contains__ = print


class Wrapping(NamedTuple):
    x: object
    y: object
    __getitem__ = print


class Computed:
    @property
    def value(self):
        return random.random()


def undecorated(value):
    return value


@xq.kernel
def other_kernel(i):
    pass


@xq.func
def sometimes_whole(x, i):
    if i:
        return x
    return x[i]


@xq.func
def sometimes(value):
    if value > 0:
        return value


@xq.func
def keywords(**values):
    return 0


NAMES = {
    "xq": xq,
    "np": np,
    "math": math,
    "random": random,
    "Pair": Pair,
    "Derived": Derived,
    "shadowed": Shadowing(1, 2),
    "Vector": Vector,
    "Wrapping": Wrapping,
    "TABLE": np.arange(3),
    "LIST": [1, 2],
    "computed": Computed(),
    "keywords": keywords,
    "undecorated": undecorated,
    "other_kernel": other_kernel,
    "sometimes": sometimes,
    "sometimes_whole": sometimes_whole,
    "native": xq.extern("native", np.int32, np.int32, "pointer"),
}
PARAMETERS = "i, x, n, z, total"
ARGUMENTS = (
    ArrayType(np.dtype("float32"), 1, "contiguous", True, False),
    ArrayType(np.dtype("int8"), 2, "contiguous", True, False),
    ScalarType(np.dtype("complex64"), False),
    ReductionType(np.dtype("float32"), "sum"),
)


def refusal(tmp_path, text, local_size=None, target=None, arguments=ARGUMENTS):
    """Give the error for a module's text, which defines the kernel `subject`."""
    path = tmp_path / "subject.py"
    path.write_text(text)
    namespace = dict(NAMES)
    exec(compile(text, str(path), "exec"), namespace)
    signature = Signature(len(local_size or [1]), arguments, local_size=local_size)
    with pytest.raises(xq.CompileError) as caught:
        translate(namespace["subject"], signature, target or Plain())
    return caught.value


def check(tmp_path, marked, problem, local_size=None):
    """Check the error for a kernel's body, in which « and » mark what the carets must."""
    lines = [
        "@xq.kernel",
        f"def subject({PARAMETERS}):",
        *textwrap.indent(marked, "    ").split("\n"),
    ]
    number, line = next((n, text.strip()) for n, text in enumerate(lines, 1) if "«" in text)
    text = "\n".join(lines).replace("«", "").replace("»", "")
    heading, quoted, carets, remedy = str(refusal(tmp_path, text, local_size)).split("\n")
    assert heading.startswith(f"{tmp_path / 'subject.py'}:{number}: in subject: ")
    assert problem in f"{heading}\n{remedy}"
    assert quoted == "    " + line.replace("«", "").replace("»", "")
    start, end = line.index("«"), line.index("»") - 1
    assert carets == " " * (4 + start) + "^" * (end - start)
    assert remedy[0] == remedy[0].upper() and remedy.endswith(".") and len(remedy) > 8


SYNTAX = {
    "List": "v = «[1, 2]»",
    "Dict": "v = «{1: 2}»",
    "Set": "v = «{1}»",
    "ListComp": "v = «[k for k in (1, 2)]»",
    "SetComp": "v = «{k for k in (1, 2)}»",
    "DictComp": "v = «{k: k for k in (1, 2)}»",
    "GeneratorExp": "v = sum(«(k for k in (1, 2))»)",
    "Lambda": "v = «lambda: 1»",
    "FunctionDef": "«def inner(): pass»",
    "AsyncFunctionDef": "«async def inner(): pass»",
    "ClassDef": "«class Inner: pass»",
    "Yield": "«yield 1»",
    "YieldFrom": "«yield from (1, 2)»",
    "Global": "«global LIST»",
    "Try": "«try:»\n    pass\nfinally:\n    pass",
    "TryStar": "«try:»\n    pass\nexcept* OSError:\n    pass",
    "Raise": "«raise ValueError»",
    "With": "«with x: pass»",
    "Import": "«import os»",
    "ImportFrom": "«from os import sep»",
    "Delete": "«del x»",
    "Match": "«match i:»\n    case 1: pass",
}


@pytest.mark.parametrize("name", SYNTAX)
def test_unsupported_syntax(tmp_path, name):
    check(tmp_path, SYNTAX[name], f"a kernel cannot use {unsupported._ADVICE[name][0]}")


RANGE_KERNELS = [
    # Names and attributes.
    ("x[i] = «totl»", "Did you mean 'total'?"),
    ("x[i] = «v»\nv = 1", "'v' is read before it is assigned"),
    ("for k in range(3):\n    v = «v» + 1", "'v' is read before it is assigned"),
    ("v = «x if i else 1»", "no one type"),
    ("v = 1\nif i:\n    v = (1, 2)\nx[i] = «v»", "a tuple of 2 on one path"),
    ("v = ()\nfor k in range(i):\n    v = «v» + (k,)", "no one type"),
    ("x[i] = «sometimes_whole(x, i)»", "the result of sometimes_whole has no one type"),
    ("x[i] = «xq.asm('', '=f,=f', (np.float32, np.float32))»", "is not supported"),
    ("x[i] = «math.sinn»(1)", "Did you mean 'sin'?"),
    ("x[i] = «x.sum»()", "no attribute 'sum'"),
    ("x[i] = «i.global_id»(0)", "NDRange"),
    ("x[i] = «i.dtype»", "a run-time int has no attribute 'dtype'"),
    ("x[i] = «xq.target.cdua»", "no attribute 'cdua'"),
    ("x[i] = «computed.value»", "anew each time"),
    ("x[i] = «TABLE[i]»", "Pass an array as an argument"),
    ("x[i] = «TABLE.size»", "Pass an array as an argument"),
    ("x[i] = «LIST[0]»", "constant tuple"),
    ("«computed.other» = 1", "cannot assign an attribute"),
    ("x[i] = i and («v := 2»)", "may be skipped"),
    # Numbers.
    ("«n[i, 0] = 300»", "300 does not fit int8"),
    ("x[i] = «n[i, 0] + 300»", "300 does not fit int8"),
    ("x[i] = «i + 2**63»", "does not fit int64"),
    ("x[i] = «9**9**9»", "more than 4096 bits"),
    ("x[i] = «1 << 10**9»", "more than 4096 bits"),
    ("x[i] = «x[i] << 1»", "<< is not defined for float32 and int"),
    ("x[i] = «-(x[i] > 0)»", "- is not defined for bool"),
    ("x[i] = «n[i, 0] ** -1»", "negative power"),
    ("x[i] = «i @ i»", "@ is not defined"),
    ("«x[i] = z»", ".real"),
    ("x[i] = «z < z»", "complex numbers have no order"),
    ("x[i] = «math.sin(z)»", "takes no complex number"),
    ("x[i] = «np.tanh(z)».real", "takes no complex number"),
    ("x[i] = «math.gcd(x[i], 2)»", "takes integers"),
    ("x[i] = «math.ldexp(1.0, x[i])»", "takes an integer"),
    ("x[i] = «round(x[i], i)»", "digits must be known"),
    ("x[i] = «math.sqrt(1, 2)»", "takes 1 number, not 2"),
    ("x[i] = «np.sqrt(x[i], out=x)»", "cannot take these arguments"),
    ("x[i] = «x[i].view(np.int8)»", "same width"),
    ("x[i] = «x[i].astype('float128')»", "not supported"),
    ("x[i] = «int('seven')»", "invalid literal"),
    ("x[i] = «i is 1.5 - 1»", "Use =="),
    ("x[i] = «xq.random.uniform(1, i, np.int32)»", "float32 or float64"),
    ("x[i] = «xq.random.bits(0.5, i)»", "takes an integer"),
    # Arrays and tuples.
    ("x[i] = «x + 1»", "index the array"),
    ("«total += 1»", "combine(value)"),
    ("x[i] = «x[i / 2]»", "an index must be an integer, not a run-time float"),
    ("x[i] = «x[i > 0]»", "an index must be an integer, not a run-time bool"),
    ("x[i] = «x[...]»", "an index must be an integer"),
    ("x[i] = «x[i, 0]»", "has 2 indices"),
    ("x[i] = «x[::i]»[0]", "step must be a constant"),
    ("«n[:] = 1, 2»", "takes a number"),
    ("«x[:]» += 1", "not one element"),
    ("«x[i] = n[i]»", "takes a number"),
    ("«x[:] = n[i]»", "cannot assign one array to another"),
    ("x[i] = «((0,) * 1025)[i]»", "at most 1024 values"),
    ("v = «Vector(i, i) + Vector(1, 2)»", "Vector has its own __add__"),
    ("v = «2 * Vector(i, i)»", "Vector has its own __rmul__"),
    ("v = «(1, 2) != Vector(i, i)»", "Vector has its own __eq__"),
    ("v = «i in Vector(i, i)»", "Vector has its own __contains__"),
    ("v = «Wrapping(i, i)»[2]", "Wrapping has its own __getitem__"),
    ("v = «shadowed.first»", "Shadowing has its own first"),
    ("v = «Pair(i, i)._replace(third=1)»", "no field 'third'"),
    ("v = «n[i, 0].bit_length»()", "int(v).bit_length()"),
    ("x[i] = «i[0]»", "a run-time int cannot be indexed"),
    ("x[i] = «x(i)»", "cannot be called"),
    ("if «x»: pass", "neither true nor false"),
    ("x[i] = «x == 0»", "cannot be compared"),
    ("x[i] = «i in x»", "Loop over its elements"),
    ("x[i] = «(1, 2) < (i, 2)»", "have no order"),
    ("«a, b» = i", "a tuple only if its size is one"),
    ("«a, *b» = 1, 2", "Slice the tuple"),
    ("«(1, 2)[0]» = 1", "a tuple cannot be changed"),
    ("x[i] = «x.shape[1]»", "no index of a tuple of 1"),
    ("x[i] = «(1, x)[i]»", "no one type"),
    ("v = «(1, 2)[i:]»", "must be known when the kernel is compiled"),
    ("v = «(0,) * 10**9»", "at most 4096 values"),
    ("v = «Pair(1)»", "first, second"),
    ("v = «Derived(1, 2)»", "derives from a NamedTuple"),
    ("x[i] = «len(i)»", "has no len()"),
    ("x[i] = «max(x)»", "Write a for loop"),
    ("x[i] = «max(())»", "empty"),
    ("x[i] = «type(x)» is int", ".dtype"),
    # Loops and calls.
    ("for k in «i»: pass", "range(n)"),
    ("for k in «range(x[i])»: pass", "must be an integer"),
    ("for k in «range(0, 9, 0)»: pass", "step of range() is 0"),
    ("for k in «range()»: pass", "cannot take these arguments"),
    ("for k in «zip(x, (1, 2))»: pass", "cannot mix"),
    ("for k in «zip((1,), (1, 2), strict=True)»: pass", "differ in length"),
    ("v = «range(3)»", "only in a `for` statement"),
    ("«return i»", "a kernel returns nothing"),
    ("x[i] = «undecorated(1)»", "Mark it @crossqueue.func"),
    ("«other_kernel(i)»", "cannot launch another"),
    ("x[i] = «random.random()»", "crossqueue.random"),
    ("x[i] = «np.random.rand()»", "crossqueue.random"),
    ("v = «np.zeros(3)»", "private_array"),
    ("x[i] = «np.sum(x)»", "Loop over the elements"),
    ("«open('file')»", "cannot call open()"),
    ("«sometimes(1, 2)»", "does not fit sometimes(value)"),
    ("«keywords(a=1)»", "would be a dict"),
    ("«sometimes(**{})»", "**keywords"),
    ("«sometimes(*x)»", "unpacks a tuple"),
    ("«breakpoint()»", 'Queue("debug")'),
    ("«print(x)»", "cannot show a 1-dimensional float32 array"),
    ("print(«f'{x[i]:d}'»)", "cannot be shown"),
    ("print(«'%d' % i»)", "f-string"),
    ("«print(i, sep=1)»", "are strings"),
    ("«print(*(i,) * 200)»", "at most 123"),
    # Intrinsics.
    ("«xq.barrier()»", "barrier() needs a work-group"),
    ("v = «xq.local_array(4, np.int8)»", "needs a work-group"),
    ("v = «xq.group_reduce(i)»", "needs a work-group"),
    ("v = «xq.subgroup_shuffle_up(i, 1)»", "needs a work-group"),
    ("v = «xq.private_array(len(x), np.int8)»", "crossqueue.Const"),
    ("v = «xq.private_array((2, 0), np.int8)»", "no shape"),
    ("v = «xq.private_array(2, str)»", "not supported"),
    ("v = «xq.private_array(10**6, np.int8)»\nv[i] = 1", "but a work-item has 65536"),
    (
        "v = x\n«while v[0]:»\n    w = xq.private_array(2, x.dtype)\n    w[0] = v[0]\n    v = w",
        "keeps a private array",
    ),
    ("«xq.atomic_add(x[i], 1)»", "cannot take these arguments"),
    ("«xq.atomic_add(x[i], 0, 1)»", "the array and the index apart"),
    ("«xq.atomic_add(n, (i, 0), 1)»", "32 or 64 bits"),
    ("«xq.atomic_xor(x, i, 1)»", "Use integers of"),
    ("«xq.atomic_add(xq.private_array(2, 'int32'), 0, 1)»", "work-items share"),
    ("«native(1)»", "declared with 2 arguments"),
    ("«native(1, 2)»", "takes an array"),
    ("«native(1, x if i else xq.private_array(2, x.dtype))»", "chosen at run time"),
    ("«xq.extern('no name', None)»", "is a symbol"),
    ("«xq.asm(1)»", "as strings"),
    ("«xq.asm('', 'r', None, z)»", "no complex number"),
]


@pytest.mark.filterwarnings("ignore::SyntaxWarning")
@pytest.mark.parametrize(("body", "problem"), RANGE_KERNELS)
def test_in_a_range_kernel(tmp_path, body, problem):
    check(tmp_path, body, problem)


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("«x[i]» = 0", "item.global_id(0)"),
        ("v = «i.local_id(2)»", "from 0 to 1"),
        ("v = «i.local_id()»", "from 0 to 1"),
        ("if i.local_id(1) < 2:\n    «xq.barrier()»", "divergent"),
        ("if i.local_id(0):\n    return\n«xq.barrier()»", "divergent"),
        ("for k in range(i.local_id(1)):\n    «xq.barrier()»", "divergent"),
        ("assert x[0]\nif i.local_id(1) % 2:\n    x[0] = «xq.group_reduce(1)»", "divergent"),
        ("v = «xq.group_reduce(1, 'mean')»", "is no op"),
        ("v = «xq.group_reduce(x[0] > 0)»", "int(v)"),
        ("v = «xq.group_scan(z, 'max')»", "can only sum"),
        ("v = «xq.group_scan(1, inclusive=x[0] > 0)»", "must be known"),
        ("v = «xq.group_broadcast(1, 8)»", "below 8"),
        ("v = «xq.group_broadcast(1, (1,))»", "tuple of 2"),
        ("v = «xq.local_array(2**20, np.int8)»\nv[0] = 1", "has 49152"),
    ],
)
def test_in_an_nd_range_kernel(tmp_path, body, problem):
    check(tmp_path, body, problem, local_size=(2, 4))


def test_an_error_in_a_helper_names_the_calls_that_lead_to_it(tmp_path):
    text = f"""
@xq.func
def odd(n):
    return n != 0 and even(n - 1)

@xq.func
def even(n):
    return n == 0 or odd(n - 1)

@xq.kernel
def subject({PARAMETERS}):
    x[i] = even(i)
"""
    lines = str(refusal(tmp_path, text)).replace(str(tmp_path), "").split("\n")
    assert (
        lines[0].startswith("/subject.py:4: in odd: even calls itself") and "recursion" in lines[0]
    )
    assert lines[4:] == [
        "  called from /subject.py:8, in even",
        "  called from /subject.py:12, in subject",
    ]


def test_a_caret_stands_under_wide_and_accented_letters(tmp_path):
    text = f"@xq.kernel\ndef subject({PARAMETERS}):\n\t速度 = é = x[i] << 1\n"
    assert str(refusal(tmp_path, text)).split("\n")[2] == " " * (4 + 11) + "^" * 9


def test_a_device_without_float64_refuses_it_and_computes_python_floats_in_float32(tmp_path):
    target = Plain()
    target.fp64 = False
    text = f"@xq.kernel\ndef subject({PARAMETERS}):\n    x[i] = i / 3 + 0.5\n    x[i] = n[i, 0] / 3"
    error = refusal(tmp_path, text, target=target)
    assert isinstance(error, xq.UnsupportedError) and ":4: " in str(error)
    doubles = (ArrayType(np.dtype("float64"), 1, "strided", False, False), *ARGUMENTS[1:])
    assert "argument 'x'" in str(refusal(tmp_path, text, target=target, arguments=doubles))


def test_the_wrong_number_of_arguments_is_an_argument_error():
    with pytest.raises(xq.ArgumentError, match=r"other_kernel\(i\) .* index and 1 argument: "):
        translate(other_kernel, Signature(1, ARGUMENTS[:1]), Plain())
    with pytest.raises(xq.ArgumentError, match="no index and 0 arguments: missing .* 'i'"):
        translate(other_kernel, Signature(0, ()), Plain())


def nest(opening, depth):
    return "".join(f"{' ' * n}{opening}\n" for n in range(depth)) + " " * depth + "x[i] = x[i] + 1"


def doubling_helpers(count):
    calls = (
        f"@xq.func\ndef f{n + 1}(v):\n    return f{n}(v) + f{n}(v + 1)\n" for n in range(count)
    )
    return "@xq.func\ndef f0(v):\n    return v\n" + "".join(calls)


@pytest.mark.timeout(60)
@pytest.mark.parametrize(
    ("helpers", "body", "problem"),
    [
        ("", nest("if x[i] > 0:", 98), "more than 100 deep"),
        ("", "if i == 0: pass\n" + "elif i == 1: pass\n" * 400, "more than 100 deep"),
        ("", "x[i] = " + "-" * 500 + "i", "more than 100 deep"),
        ("", "x[i] = " + " or ".join(["x[i]"] * 5000), "more than 100 deep"),
        ("", "x[i] = " + " < ".join(["x[i]"] * 5000), "more than 100 deep"),
        (doubling_helpers(60), "x[i] = f60(i)", "more than 100 deep"),
        (doubling_helpers(30), "x[i] = f30(i)", "has over"),
        ("", "t = (0,) * 999\nfor a in t:\n for b in t:\n  for c in t: pass", "has over"),
        ("", "t = (i,) * 1000\nfor a in t:\n x[i] += t[i] + sum(t) + (i in t)", "has over"),
        ("", "t = (1,)\n" + "t = t + t\n" * 100, "at most 4096 values"),
        ("", "t = (1,)\n" + "t = (t,)\n" * 100, "at most 16 deep"),
        ("", "t = 'a'\n" + "t = f'{t}{t}'\n" * 100, "characters"),
        ("", "print(f'{i:999999999999}')", "characters"),
        ("", "v = 3\n" + "v = v * v\n" * 100, "more than 4096 bits"),
    ],
    ids=lambda value: value[:24],
)
def test_past_a_limit_of_size_or_nesting(tmp_path, helpers, body, problem):
    text = f"{helpers}@xq.kernel\ndef subject({PARAMETERS}):\n{textwrap.indent(body, ' ')}"
    message = str(refusal(tmp_path, text))
    assert problem in message and len(message) < 2000
