"""`crossqueue.torch.op`, against PyTorch's own operations and its own checks."""

import gc
import math
import runpy
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import crossqueue as xq
import crossqueue.array_api as xp
import crossqueue.torch

pytestmark = pytest.mark.backend("host", "cuda")


@xq.kernel
def swiglu_kernel(index, out, gate, x):
    out[index] = gate[index] / (1 + math.exp(-gate[index])) * x[index]


@crossqueue.torch.op
def swiglu(gate: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
    out = torch.empty_like(x)
    xq.queue_for(x).parallel_for(x.shape, swiglu_kernel, out, gate, x)
    return out


@xq.kernel
def diffuse(i, new, u, rate, total):
    new[i] = u[i] + rate * (u[i - 1] ** 2 - u[i])
    total.combine(u[i] ** 2)


@crossqueue.torch.op
def evolve(
    u: torch.Tensor, rate: torch.Tensor, steps: int = 2, *, gain: float = 1.0
) -> tuple[torch.Tensor, torch.Tensor]:
    """It mixes PyTorch's work with its kernels, and overwrites what they read."""
    u, new, total = u.reshape(-1).sin(), u.new_empty(u.numel()), u.new_empty(())
    for _ in range(steps):
        xq.queue_for(u).parallel_for(len(u), diffuse, new, u, rate, xq.Reduction(total, "sum"))
        u, new = new.mul_(gain), u
    u[:1].zero_()
    return u, total


def evolve_in_torch(u, rate, steps=2, *, gain=1.0):
    u = u.reshape(-1).sin()
    for _ in range(steps):
        u, total = (u + rate * (u.roll(1) ** 2 - u)) * gain, u.square().sum()
    return torch.cat([0 * u[:1], u[1:]]), total


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    place = "cpu" if device.type == "cpu" else "cuda"

    def make(*shape, dtype=torch.float64):
        return torch.randn(shape, dtype=dtype, device=place, requires_grad=True)

    return make


def assert_alike(ours, theirs, *leaves, **tolerances):
    """Compare two functions' results, and their gradients by some tensors."""
    found = []
    for function in (ours, theirs):
        results = function()
        results = results if isinstance(results, tuple) else (results,)
        loss = sum(each.float().sin().sum() for each in results)
        found.append((results, torch.autograd.grad(loss, leaves)))
    torch.testing.assert_close(*found, **tolerances)


def test_pytorchs_own_checks(random):
    for operator, arguments in (
        (swiglu, (random(3, 4), random(3, 4))),
        (evolve, (random(2, 3), random(), 3)),
    ):
        torch.library.opcheck(operator, arguments)
        assert torch.autograd.gradcheck(operator, arguments)


def test_pytorchs_work_inside_an_operator_and_a_scalar_tensor(random):
    u, rate = random(3, 2), random()
    assert_alike(
        lambda: evolve(u.T, rate, gain=0.5), lambda: evolve_in_torch(u.T, rate, gain=0.5), u, rate
    )
    rate = torch.tensor(0.3, dtype=torch.float64, requires_grad=True)
    assert_alike(lambda: evolve(u, rate)[1], lambda: evolve_in_torch(u, rate)[1], u, rate)


@pytest.mark.parametrize(
    "operands",
    [
        lambda h: (h, h),
        lambda h: h.chunk(2, -1),
        lambda h: (h.T, h[:1].expand(4, 4)),
        lambda h: (h.detach(), h[:, :]),
        lambda h: (h[:0], h[:0]),
        lambda h: (h.view(2, 2, 2, 2), h.view(2, 2, 2, 2).flip(1)),
    ],
)
def test_inputs_that_overlap_or_have_gaps(random, operands):
    h = random(4, 4)
    assert_alike(lambda: swiglu(*operands(h)), lambda: F.silu(operands(h)[0]) * operands(h)[1], h)


def test_lists_options_and_a_rule_of_ones_own(random):
    @xq.kernel
    def square(item, out, x):
        out[item.global_id(0)] = x[item.global_id(0)] ** 2

    square.adjoint(lambda out, x, seed: (None, torch.mul(x, 2 * seed)))

    @xq.autotune(group=(1, 2))
    def squared(out, x, *, group):
        xq.queue_for(x).parallel_for(xq.NDRange(len(x), group), square, out, x)

    @crossqueue.torch.op
    def squares(
        xs: list[torch.Tensor], shift: torch.Tensor | None, count: torch.Tensor
    ) -> torch.Tensor:
        out = xs[0].new_empty(len(xs), len(xs[0]))
        for row, x in zip(out, xs, strict=True):
            squared(row, x)
        return out * count if shift is None else out + shift

    a, b = random(4), random(4)
    count = torch.tensor(3, device=a.device)
    assert_alike(lambda: squares([a, b], None, count), lambda: 3 * torch.stack([a, b]) ** 2, a, b)
    torch.library.opcheck(squares, ([a, b], a, count), test_utils="test_faketensor")


def network(random):
    weights = [random(16, 16, dtype=torch.float32) for _ in range(3)]

    def forward(x, activation=swiglu):
        return activation(x @ weights[0] / 4, x @ weights[1] / 4) @ weights[2] / 4

    return forward, weights


def swiglu_in_torch(gate, x):
    return F.silu(gate) * x


def test_autocast(random):
    forward, weights = network(random)
    x = random(8, 16, dtype=torch.float32)

    @crossqueue.torch.op(cast_inputs=torch.float32)
    def exact(gate: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        return swiglu(gate, x)

    with torch.autocast(x.device.type, torch.bfloat16):
        assert swiglu(x @ weights[0], x @ weights[1]).dtype == torch.bfloat16
        assert exact(x @ weights[0], x @ weights[1]).dtype == torch.float32
        for activation in (swiglu, exact):
            ours, theirs = (lambda f=f: forward(x, f) for f in (activation, swiglu_in_torch))
            assert_alike(ours, theirs, *weights, rtol=0.1, atol=0.1)


def test_compiling_with_no_graph_break(random, device):
    """Inductor's own kernels would take a C++ compiler's time on the CPU."""
    forward, weights = network(random)
    options = {"backend": "aot_eager"} if device.type == "cpu" else {"mode": "reduce-overhead"}
    compiled = torch.compile(forward, fullgraph=True, **options)
    for rows in (8, 8, 8, 8, 5, 3):
        x = random(rows, 16, dtype=torch.float32)
        assert_alike(
            lambda x=x: compiled(x).clone(),
            lambda x=x: forward(x, swiglu_in_torch),
            x,
            *weights,
            rtol=1e-4,
            atol=1e-4,
        )


@pytest.mark.backend("cuda")
def test_a_whole_step_in_a_cuda_graph(random):
    u, rate = random(64), random()

    def step(function):
        return torch.autograd.grad(sum(each.sum() for each in function(u, rate, 3)), (u, rate))

    with torch.cuda.stream(stream := torch.cuda.Stream()):
        step(evolve)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=stream):
        gradients = step(evolve)
    for _ in range(3):
        u.data.normal_()
        graph.replay()
        torch.testing.assert_close(gradients, step(evolve_in_torch))


def test_mistakes(random):
    x, factor = random(4), 2.0

    @xq.kernel
    def scale(i, out, x, by=None):
        out[i] = x[i] * (factor if by is None else by)

    @crossqueue.torch.op
    def scaled(x: torch.Tensor, how: str) -> torch.Tensor:
        out = (
            x
            if how == "in place"
            else torch.rand_like(x)
            if how == "random"
            else torch.empty_like(x)
        )
        xq.queue_for(x).parallel_for(4, scale, out, x, x[0].item() if how == "read" else None)
        return out.clone()

    with pytest.raises(xq.GradientError, match=r"test_torch.py:\d+: this reads an array"):
        scaled(x, "read").sum().backward()
    with pytest.raises(xq.GradientError, match=r"test_torch.py:\d+: aten.rand_like.* is random"):
        scaled(x, "random").sum().backward()
    with pytest.raises(xq.ArgumentError, match="wrote one of its inputs"):
        scaled(x.clone(), "in place")
    loss, factor = scaled(x, "plain").sum(), 3.0
    with pytest.raises(xq.GradientError, match="has gone from 2.0 to 3.0"):
        loss.backward()
    loss = scaled(y := x.clone(), "plain").sum()
    y += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    (slope,) = torch.autograd.grad(swiglu(x, x).sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        slope.sum().backward()
    with pytest.raises(xq.ArgumentError, match="cannot be an operator.*annotation"):
        crossqueue.torch.op(lambda x: x)


def test_the_example_trains(capsys):
    example = Path(__file__).parents[2] / "docs/examples/torch_network.py"
    runpy.run_path(str(example), run_name="__main__")
    assert "The loss is 0.00" in capsys.readouterr().out


def test_a_repeated_backward_pass_follows_the_function(random):
    """From the second on, it repeats the commands of the first if the launch is the same."""
    settings = {"gain": 2.0, "shift": 0}

    @xq.kernel
    def bend(i, out, x, gain, shift: xq.Const):
        out[i] = gain * x[i] * x[i - shift]

    @crossqueue.torch.op
    def bent(x: torch.Tensor) -> torch.Tensor:
        xq.queue_for(x).parallel_for(len(x), bend, out := torch.empty_like(x), x, **settings)
        return out

    for function in (bent, torch.compile(bent, fullgraph=True, backend="aot_eager")):
        for gain, shift in (2.0, 0), (2.0, 0), (3.0, 0), (3.0, 1), (3.0, 1), (2.0, 0):
            settings.update(gain=gain, shift=shift)
            x = random(300)
            assert_alike(lambda: function(x), lambda: gain * x * x.roll(shift), x)  # noqa: B023


@xq.kernel
def multiply(i, out, x, by):
    out[i] = x[i] * by[i]


@xq.kernel
def scale(i, out, x, by):
    out[i] = x[i] * by


def times(x, by, out=None):
    out = torch.empty_like(x) if out is None else out
    kernel = multiply if getattr(by, "ndim", 0) else scale
    xq.queue_for(x).parallel_for(len(x), kernel, out, x, by)
    return out


def operator_of(function):
    @crossqueue.torch.op
    def operator(x: torch.Tensor) -> torch.Tensor:
        return function(x)

    return operator


@pytest.mark.parametrize("name", ["sum", "max", "std"])
def test_an_array_operation_between_launches(random, name):
    operator = operator_of(
        lambda x: times(x, getattr(xp, name)(xq.queue_for(x).asarray(times(x, x))))
    )
    x, options = random(5), {"correction": 0} if name == "std" else {}
    assert_alike(lambda: operator(x), lambda: x * getattr(torch, name)(x * x, **options), x)


class Through(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.round())
    backward = staticmethod(lambda _, seed: seed)


def into_detached(x):
    times(x, x, (out := torch.empty_like(x)).detach())
    return out


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: times(x, x.tolist()[0]), "this reads an array"),
        (lambda x: torch.from_numpy(np.sin((x + 0).cpu().numpy())), "this reads an array"),
        (lambda x: torch.as_tensor([x[0], x[1]]), "this reads an array"),
        (lambda x: torch.from_dlpack(xq.queue_for(x).asarray(x) * 2), "this reads an array"),
        (into_detached, r"writes a tensor from detach\(\)"),
        (lambda x: times(x, torch.no_grad()(torch.sin)(x)), "under no_grad"),
        (lambda x: times(x, Through.apply(x)), "autograd.Function"),
        (lambda x: times(x, np.random.default_rng().random()), "draws random numbers"),
    ],
)
@pytest.mark.filterwarnings("ignore:Converting a tensor")
def test_what_a_backward_pass_cannot_follow_is_an_error(random, function, cause):
    with pytest.raises(xq.GradientError, match=rf"test_torch.py:\d+: .*{cause}"):
        operator_of(function)(random(3)).sum().backward()


def test_what_an_operator_reads_must_not_change(random):
    x, weight, settings = random(3), random(3), {"gains": [2.0], "calls": 0}
    mask, scratch = torch.ones_like(x), torch.empty_like(x)

    def counted(x):
        settings["calls"] += 1
        return times(x, settings["calls"])

    @xq.kernel
    def noisy(i, out, x):
        out[i] = x[i] * np.float64(xq.random.uniform(1, i))

    def with_noise(x):
        xq.queue_for(x).parallel_for(3, noisy, out := torch.empty_like(x), x)
        return out

    operator = operator_of(
        lambda x: times(times(x, mask, scratch), settings["gains"][0], torch.empty_like(x))
    )
    assert_alike(lambda: operator(x) + operator(x), lambda: 4 * x, x)
    assert torch.autograd.gradcheck(operator_of(with_noise), (x,))
    compiled = torch.compile(operator, fullgraph=True, backend="aot_eager")
    for function in (operator, compiled):
        for change in (
            lambda: mask.mul_(2),
            lambda: settings["gains"].insert(0, mask.sum().item()),
        ):
            loss = function(x).sum()
            change()
            with pytest.raises(xq.GradientError, match="since the forward pass"):
                loss.backward()
    with pytest.raises(xq.GradientError, match=r"changes .*\['calls'\] itself"):
        operator_of(counted)(x).sum().backward()
    with pytest.raises(xq.GradientError, match="is no argument of the operator"):
        operator_of(lambda x: times(x, weight))(x).sum().backward()
    with pytest.raises(xq.UnsupportedError, match="no forward-mode derivative"):
        torch.func.jvp(operator, (x.detach(),), (mask,))


def test_a_gradient_is_freed_without_the_collector(random):
    x = random(4)
    gc.disable()
    try:
        for _ in range(2):
            gradient = weakref.ref(torch.autograd.grad(swiglu(x, x.detach() + 1).sum(), x)[0])
        assert gradient() is None
    finally:
        gc.enable()
