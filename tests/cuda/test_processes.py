"""What needs a process of its own: the start, faults, forks, the exit and the examples."""

from importlib.util import find_spec
from pathlib import Path

import pytest

pytestmark = [pytest.mark.backend("cuda"), pytest.mark.usefixtures("device")]

EXAMPLES = Path(__file__).parents[2] / "docs" / "examples"


def needs(*modules):
    missing = [name for name in modules if find_spec(name) is None]
    return pytest.mark.skipif(bool(missing), reason=f"{missing} must be installed")


PRELUDE = """
        import os, threading
        import numpy as np
        import pytest
        import crossqueue as xq

        @xq.kernel
        def count(i, x):
            x[i] = i

        def use(selector="cuda"):
            queue = xq.Queue(selector)
            x = queue.empty(4, "int32")
            queue.parallel_for(4, count, x)
            assert x.numpy().tolist() == [0, 1, 2, 3]
            return queue, x
"""


@needs("torch")
@pytest.mark.parametrize("order", ["use(); train()", "train(); use()"])
def test_torch_trains_whichever_starts_first(order, run_script):
    run_script(f"""{PRELUDE}
        from cuda.bindings import driver

        def train():
            import torch
            x = torch.ones(4, device="cuda", requires_grad=True)
            (x * x).sum().backward()
            assert x.grad.tolist() == [2] * 4

        {order}
        train()
        queue, _ = use()
        assert xq.get_native(queue.context) == [int(driver.cuCtxGetCurrent()[1])]
    """)


def test_the_first_use_can_be_on_a_new_thread(run_script, tmp_path):
    source = f"""{PRELUDE}
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(use) for _ in range(4)]:
                future.result()
    """
    run_script(source, CROSSQUEUE_CACHE_DIR=str(tmp_path / "cache"))


def test_pending_work_finishes_at_exit(run_script):
    output = run_script(f"""{PRELUDE}
        queue, x = use()
        slow = "__global__ void slow() {{ for (int i = 0; i < 200; i++) __nanosleep(1000000); }}"
        queue.parallel_for(xq.NDRange(1, 1), xq.build_program(queue.context, slow)["slow"])
        queue.host_task(print, "finished")
    """)
    assert output == "finished\n"


def test_a_fault_fails_the_context_for_good(run_script):
    run_script(f"""{PRELUDE}
        queue, x = use()
        other = xq.Queue("cuda")
        program = xq.build_program(queue.context, "__global__ void wild(int *x) {{ *x = 1; }}")
        event = queue.parallel_for(xq.NDRange(1, 1), program["wild"], np.uint64(8))
        with pytest.raises(xq.DriverError, match="ILLEGAL_ADDRESS.*lost for good") as failure:
            event.wait()
        assert failure.value.code == 700
        for _ in range(2):
            with pytest.raises(xq.Error, match="lost for good"):
                other.parallel_for(4, count, x).wait()
        with pytest.raises(xq.Error, match="lost for good"):
            x.numpy()
        use("host")
    """)


def test_a_child_can_use_cuda_unless_its_parent_did(run_script):
    run_script(f"""{PRELUDE}
        import traceback

        def in_child(work):
            child = os.fork()
            if child == 0:
                try:
                    work()
                    os._exit(0)
                finally:
                    traceback.print_exc()
                    os._exit(1)
            assert os.waitpid(child, 0)[1] == 0

        def refused():
            with pytest.raises(xq.Error, match="fork"):
                use()
            with pytest.raises(xq.Error, match="fork"):
                queue.parallel_for(4, count, x)
            use("host")

        in_child(use)
        queue, x = use()
        in_child(refused)
        use()
    """)


def test_hidden_gpus_are_explained(run_script):
    source = f"""{PRELUDE}
        with pytest.raises(xq.Error, match="CUDA_VISIBLE_DEVICES"):
            use()
        use("host")
    """
    run_script(source, CUDA_VISIBLE_DEVICES="")


@needs("torch")  # It brings cuBLAS and cuDNN.
@pytest.mark.parametrize("name", ["adopt", "cublas", "cudnn"])
def test_example(name, run_script):
    assert "matches" in run_script((EXAMPLES / f"cuda_{name}.py").read_text())


@needs("torch")
@pytest.mark.parametrize("allocator", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_torchs_other_allocators_work(allocator, run_script):
    source = f"""{PRELUDE}
        import torch

        # In expandable segments, a tensor of this size spans several mappings.
        x = torch.zeros(2**25, dtype=torch.int32, device="cuda")
        queue = xq.queue_for(x)
        adopted = xq.make_array("cuda", x.data_ptr(), len(x), "int32", queue=queue, owner=x)
        queue.parallel_for(len(x), count, adopted)
        assert x[-1].item() == len(x) - 1
    """
    run_script(source, PYTORCH_CUDA_ALLOC_CONF=allocator)


@needs("torch", "cupy")
def test_libraries_that_hold_our_memory_and_streams_exit_cleanly(run_script):
    run_script(f"""{PRELUDE}
        import cupy, torch

        queue, x = use()
        tensor, array = torch.from_dlpack(x), cupy.from_dlpack(x)
        torch.cuda.set_stream(torch.cuda.ExternalStream(xq.get_native(queue)))
        queue.parallel_for(4, count, tensor + 1)
        queue.parallel_for(4, count, array + 1)
    """)
