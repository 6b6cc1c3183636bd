"""What a tile kernel cannot do is a `CompileError` that points at it, and has a remedy."""

import textwrap

import numpy as np
import pytest

import crossqueue as xq

START = """\
@xq.kernel
def subject(tile, x, z):
    i = x.shape[0] - 1
    a = {}
"""


def refusal(tmp_path, body, size, first="xq.load(x, (0, 0), (16, 32))"):
    """Give the lines of the error for a kernel's body."""
    path, names = tmp_path / "subject.py", {"np": np, "xq": xq}
    path.write_text(START.format(first) + textwrap.indent(body, "    "))
    exec(compile(path.read_text(), str(path), "exec"), names)
    arguments = np.zeros((40, 40), np.float32), np.zeros(40, np.complex64)
    with pytest.raises(xq.CompileError) as caught:
        xq.Queue("debug").parallel_for(size, names["subject"], *arguments)
    return str(caught.value).split("\n")


REFUSED = [
    ("b = «a + a.T»", "the shapes (16, 32) and (32, 16) do not broadcast"),
    ("b = «a @ a»", "(16, 32) and (16, 32) cannot be multiplied"),
    ("b = a[0]\n«b += a»", "(16, 32) does not broadcast to the shape (32,)"),
    ("b = «a.reshape(16, 16)»", "cannot reshape"),
    ("b = «a.sum(axis=2)»", "axis 2 is out of bounds"),
    ("b = «xq.load(x, (0,), (16, 32))»", "give the origin 2 ints"),
    ("«xq.store(x, (0, 0), a[None])»", "the tile at most 2 dimensions"),
    ("b = «xq.load(x, (0.5, 0), (16, 32))»", "an origin"),
    ("b = «xq.load(a, (0, 0), (4, 4))»", "takes an array that is an argument"),
    ("b = «xq.load(x, (0, 0), (16, 24))»", "use (16, 32): loads pad"),
    ("b = «xq.load(x, (0, 0), (0, 32))»", "powers of two"),
    ("b = «xq.load(x, (0, 0), (i, 32))»", "must be known"),
    ("b = «np.zeros((100, 100), np.float32)»", "(128, 128)"),
    ("b = «a[:, :1] * np.array([1, 2, 3])»", "powers of two"),
    ("b = «a[1:9]»", "is no tile"),
    ("b = «a[i : i + 8]»", "constant bounds"),
    ("b = «a[a > 0]»", "np.where"),
    ("b = «np.concatenate((a, a[:8]))»", "powers of two"),
    ("b = «xq.load(z, (0,), (128,))»", "cannot hold complex64"),
    ("b = «a * 1j»", "cannot hold complex64"),
    ("b = «xq.load(x, (0, 0), (1024, 512))»", "too large"),
    ("b = «a.ravel()[:, None] * np.ones(1024, np.float32)»", "too large"),
    ("b = «np.linalg.inv(a[:, :16])»", "at most 64 elements"),
    ("if «a > 0»:\n    pass", "any()"),
    ("b = np.broadcast_to(a[0], (4, 32))\n«b += 1»", "broadcast cannot be written"),
    ("b = a if i else a + 1\n«a += 1»\nxq.store(x, (0, 0), b)", ".copy()"),
    ("b = a[:, 1].ravel()\n«b += 1»\nxq.store(x, (0, 0), a)", ".copy()"),
    ("a = np.ones_like(a.T)\nb = a.ravel()\n«b += 1»\nxq.store(x, (0, 0), a)", ".copy()"),
    ("«xq.barrier()»", "tile"),
    ("b = «xq.group_reduce(i)»", "tile"),
    ("b = «xq.local_array(4, np.float32)»", "tile"),
]


@pytest.mark.parametrize(("marked", "problem"), REFUSED, ids=[each for each, _ in REFUSED])
def test_refused(tmp_path, marked, problem):
    body = marked.replace("«", "").replace("»", "")
    heading, quoted, carets, remedy = refusal(tmp_path, body, xq.TileRange(4, 1))
    assert problem.lower() in f"{heading}\n{remedy}".lower()
    assert (
        quoted[carets.index("^") : len(carets)] == marked[marked.index("«") + 1 : marked.index("»")]
    )


@pytest.mark.parametrize("change", ["a[:8]", "a.astype(np.float16)"])
@pytest.mark.parametrize("head", ["if i:", "for k in range(i):"])
def test_a_tile_has_one_shape_and_type_where_paths_merge(tmp_path, head, change):
    body = f"{head}\n    a = {change}\nxq.store(x, (0, 0), a)"
    heading = refusal(tmp_path, body, xq.TileRange(4, 1))[0]
    assert "'a'" in heading and "(16, 32)" in heading


@pytest.mark.parametrize("size", [4, xq.NDRange(4, 2)], ids=["range", "groups"])
@pytest.mark.parametrize("call", ["xq.load(x, (0, 0), (4, 4))", "xq.store(x, (0, 0), np.ones(4))"])
def test_loads_and_stores_need_a_tile_kernel(tmp_path, size, call):
    heading, *_, remedy = refusal(tmp_path, call, size, first="0")
    assert "is for tile kernels" in heading and "TileRange" in remedy


@pytest.mark.parametrize(
    ("shape", "tile_shape", "problem"),
    [
        ((100, 100), (16, 24), r"use \(16, 32\)"),
        (100, 0, "powers of two"),
        (100, -4, "powers of two"),
        ((100, 100), 16, "differ in their dimensions"),
        (100, 2**31, r"below 2\*\*31"),
        (-1, 16, "-1"),
        (100.0, 16, "an int or a tuple"),
        ((1,) * 9, (1,) * 9, "8"),
    ],
)
def test_a_bad_range(shape, tile_shape, problem):
    with pytest.raises(xq.ArgumentError, match=problem):
        xq.TileRange(shape, tile_shape)


@xq.func
def bumped(a):
    a += 1
    return a


@xq.kernel
def row_then_write(tile, x, k):
    a = xq.load(x, (0, 0), (16, 32))
    xq.store(x, (0, 0), a[k] + bumped(a))


@xq.kernel
def choice_then_write(tile, x, k):
    a = xq.load(x, (0, 0), (16, 32))
    xq.store(x, (0, 0), (a if k else a * 2) + bumped(a))


@xq.kernel
def write_then_name(tile, x, k):
    a = xq.load(x, (0, 0), (16, 32))
    row = a[k]
    xq.store(x, (0, 0), bumped(a) + row)


@pytest.mark.parametrize("kernel", [row_then_write, choice_then_write, write_then_name])
def test_a_helper_may_not_write_what_an_unfinished_expression_has_copied(kernel):
    with pytest.raises(xq.CompileError, match="shares memory"):
        xq.compile(xq.TileRange(1, 1), kernel, np.zeros((16, 32), np.float32), 1, backend="host")
