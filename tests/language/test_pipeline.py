"""The shape of the IR, the key of the cache, and kernels that are just within the limits."""

import dataclasses
import os
import re
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import crossqueue as xq
from crossqueue.compiler import ir, printing
from crossqueue.compiler.cpu.target import CpuTarget
from crossqueue.compiler.pipeline import compile_kernel, lowered, translate
from crossqueue.compiler.signature import ArrayType, ScalarType, Signature
from crossqueue.language.kernel import Options
from crossqueue.testing._language import check_kernel

FLOATS = ArrayType(np.dtype("float32"), 1, "contiguous", True, False)
HOST = CpuTarget("host")


def text_of(kernel, *arguments):
    function = translate(kernel, Signature(1, arguments), HOST).function
    function = lowered(function, HOST, [8, 0, 8, 1, 5]).function
    return re.sub(r"_\d+\b", "", printing.text(function))


def test_early_exits_become_branches_and_unused_values_go():
    @xq.kernel
    def halve(i, x, n):
        unused = x[0] / n  # noqa: F841
        if i >= n:
            return
        for k in range(4):
            if x[i] < 0:
                continue
            x[i] = x[i] * 0.5 + k % 4

    assert text_of(halve, FLOATS, ScalarType(np.dtype("int64"), True)) == textwrap.dedent("""\
        kernel halve(ndim=1, local_size=None, small=True, slots=5, \
Options(unchecked=False, fastmath=False)):
            global x: float32(slot=1, count=0, align=16, overlaps=False)
            if lt(global_id(0):int64, slot(4):int64):
                loop loop for n in range(0:int64, 4:int64, 1):
                    element: float32 = x[global_id(0):int64]
                    if not(lt(element, 0.0:float32)):
                        element: float32 = x[global_id(0):int64]
                        x[global_id(0):int64] = add(mul(element, 0.5:float32), \
float32(int32(and(n, 3:int64))))
        """)


def test_what_is_read_and_written_is_known():
    @xq.kernel
    def mixed(i, read, written, both, idle, lent):
        written[i] = read[i] + len(idle)
        xq.atomic_add(both, i, 1)
        xq.extern("free", None, "pointer")(lent)

    compiled = compile_kernel(mixed, Signature(1, (FLOATS,) * 5), HOST)
    assert (compiled.reads, compiled.writes) == ({1, 7, 13}, {4, 7, 13})


def variants(node):
    """Give copies of a node that each differ from it in one field, at any depth."""
    if isinstance(node, ir.Type):
        yield ir.Type.U16
    elif isinstance(node, bool):
        yield not node
    elif isinstance(node, int | float | str):
        yield node + ("x" if isinstance(node, str) else 1)
    elif isinstance(node, list | tuple):
        for n, item in enumerate(node):
            make = getattr(node, "_make", type(node))
            yield from (make([*node[:n], new, *node[n + 1 :]]) for new in variants(item))
    elif node is not None:
        for name, value in ((f.name, getattr(node, f.name)) for f in dataclasses.fields(node)):
            # A message's place shapes no code, and these types follow from the operands'.
            follows = (ir.Var, ir.Binary, ir.Unary, ir.Compare, ir.Select, ir.Math, ir.Load)
            if name in ("where", "excerpt") or (name == "type" and isinstance(node, follows)):
                continue
            if isinstance(value, ir.Memory | ir.Reduction):
                changed = [dataclasses.replace(value, name="other")]
            else:
                changed = variants(value)
            yield from (dataclasses.replace(node, **{name: new}) for new in changed)


def test_every_field_that_shapes_code_is_printed():
    i64, f32 = ir.Type.I64, ir.Type.F32
    memory, total = ir.Memory("m", f32, "global", 1), ir.Reduction("r", f32, "sum", 2)
    var, zero, place = ir.Var(f32, "v"), ir.Const(i64, 0), ir.Id("local", 0)
    less = ir.Compare("lt", place, ir.Slot(i64, 3))
    value = ir.Select(f32, less, ir.Math(f32, "exp", (var,)), ir.Load(f32, memory, zero))
    body = [
        ir.Assign(var, ir.Binary(f32, "add", value, ir.Unary(f32, "neg", ir.Cast(f32, zero)))),
        ir.If(less, [ir.Store(memory, zero, ir.Bitcast(f32, var))], [ir.Combine(total, var)]),
        ir.Block("a", [ir.Loop("b", [ir.Barrier(), ir.Exit("a")])]),
        ir.For(
            "c", ir.Var(i64, "k"), zero, place, 1, [ir.Atomic(var, "or", memory, zero, var, var)]
        ),
        ir.Collective(var, "reduce", var, "sum", zero),
        ir.Foreign(var, "asm", "nop", (var,), "r"),
    ]
    function = ir.Function("f", 1, (4,), True, 4, [memory], [total], body)
    texts = [printing.text(each) for each in (function, *variants(function))]
    assert len(set(texts)) == len(texts) > 80
    numbers = (ir.Const(f32, n) for n in (0.0, -0.0, np.nan, -np.nan))
    assert len(set(map(printing.expression, numbers))) == 4


def test_the_key_follows_the_code_and_the_cache_spares_generating_it(tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSQUEUE_CACHE_DIR", str(tmp_path))
    generated = []

    class Counting(CpuTarget):
        def generate(self, function, *, listing=False):
            generated.append(function)
            return super().generate(function, listing=listing)

    def key(factor=2, array=FLOATS, arch="x86-64-v3", **options):
        scaled = xq.func(lambda value: value * factor)

        @xq.kernel
        def scale(i, x):
            x[i] = scaled(x[i])

        return compile_kernel(scale, Signature(1, (array,)), Counting("host", arch), **options).key

    unaligned = dataclasses.replace(FLOATS, aligned=False)
    keys = {
        key(),
        key(3),
        key(array=unaligned),
        key(arch="x86-64-v2"),
        key(options=Options(fastmath=True)),
    }
    assert len(keys) == len(generated) == 5
    assert key() in keys and len(generated) == 5


def test_the_ir_is_the_same_in_every_process():
    script = """
import math, numpy as np, crossqueue as xq
from crossqueue.compiler import pipeline, signature
@xq.kernel
def wander(i, x):
    north = east = up = count = 0
    while count < x[i]:
        if x[count] > 0:
            north, up = east + math.tan(x[i]), north
        else:
            east, count = up, count + 2
    x[i] = north + east + up
array = signature.ArrayType(np.dtype("float32"), 1, "rows", False, False)
target = xq.devices("debug")[0]._record.target
print(pipeline.compile_kernel(wander, signature.Signature(1, (array,)), target).key)
"""
    keys = {
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "123"
    }
    assert len(keys) == 1


def nest(opening, depth):
    lines = [" " * n + opening.format(n=n) for n in range(depth)]
    return "\n".join([*lines, " " * depth + "x[i] += 1"])


def chain(count):
    calls = (f"@xq.func\ndef f{n + 1}(v):\n    return f{n}(v + 1)\n" for n in range(count))
    return "@xq.func\ndef f0(v):\n    return v\n" + "".join(calls)


def stages(count):
    return "v = x[i]\n" + "".join(f"if v == {n}:\n return\nx[i] += 1\n" for n in range(count))


@pytest.mark.parametrize(
    ("helpers", "body"),
    [
        ("", nest("if x[i] > {n}:", 94)),
        ("", nest("for k{n} in range(x[i] % 2):", 19)),
        ("", "if i < 0: pass\n" + "".join(f"elif x[i] == {n}: x[i] = -{n}\n" for n in range(94))),
        ("", "x[i] = " + " or ".join(f"x[i] // {n + 1} % 2" for n in range(90))),
        ("", "v = x[i]\nx[i] = " + "(v + " * 95 + "1" + ")" * 95),
        ("", "v = x[i]\nx[i] = " + " + ".join(f"(v ^ {n})" for n in range(900))),
        ("", stages(300)),
        (chain(47), "x[i] = f47(x[i])"),
    ],
    ids=["ifs", "loops", "elifs", "ors", "brackets", "a long sum", "returns", "helpers"],
)
def test_a_kernel_just_within_the_limits_works(helpers, body):
    text = f"{helpers}@xq.kernel\ndef subject(i, x):\n{textwrap.indent(body, ' ')}"
    namespace = {"xq": xq}
    exec(text, namespace)
    x = np.arange(0, 400, 7, dtype=np.int32)
    for device in ("host", "debug"):
        check_kernel(xq.Queue(device), x.size, namespace["subject"], x)
    if "cuda" in xq.targets():
        assert xq.compile(x.size, namespace["subject"], x, backend="cuda", arch="sm_90").binary
