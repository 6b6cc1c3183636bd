"""The PTX interpreter must show a kernel's mistakes. None of this needs a GPU."""

import struct

import numpy as np
import pytest
from emulator import EmulationError, run

# Two warps reverse 64 numbers through shared memory.
REVERSE = """
.extern .shared .align 4 .b8 tile[];
.visible .entry reverse(.param .u64 x)
{
    .reg .b32 %r<4>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd0, [x];
    mov.u32 %r0, %tid.x;
    mov.u32 %r1, tile;
    mad.wide.u32 %rd1, %r0, 4, %rd0;
    ld.global.b32 %r2, [%rd1];
    mad.lo.s32 %r3, %r0, 4, %r1;
    st.shared.b32 [%r3], %r2;
    bar.sync 0;
    mad.lo.s32 %r3, %r0, -4, %r1;
    ld.shared.b32 %r2, [%r3+252];
    st.global.b32 [%rd1], %r2;
    ret;
}
"""


def reverses(ptx, seed=0):
    x = np.arange(64, dtype="int32")
    run(ptx, "reverse", 1, 64, 256, struct.pack("Q", x.ctypes.data), [x], seed)
    return x.tolist() == list(range(63, -1, -1))


@pytest.mark.parametrize("seed", range(3))
def test_a_missing_barrier_gives_a_wrong_answer(seed):
    assert reverses(REVERSE, seed)
    assert not reverses(REVERSE.replace("bar.sync 0;", ""), seed)


def test_a_deadlock_says_where_each_warp_waits():
    with pytest.raises(EmulationError, match=r"(?s)deadlock.*warp 0.*warp 1.*line 14: bar.sync"):
        reverses(REVERSE.replace("bar.sync 0;", "bar.sync 0, 96;"))


@pytest.mark.parametrize(
    ("right", "wrong", "reason"),
    [
        ("[%rd1];", "[%rd1+4];", "out of bounds"),
        ("[%rd1];", "[%rd1+2];", "not aligned"),
        ("[%r3+252];", "[%r3+248];", "out of bounds"),
    ],
)
def test_a_stray_access_is_quoted(right, wrong, reason):
    with pytest.raises(EmulationError, match=reason) as caught:
        reverses(REVERSE.replace(right, wrong))
    assert wrong in str(caught.value)
