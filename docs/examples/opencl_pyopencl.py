"""pyopencl and crossqueue share contexts, queues, events and memory, each in both directions.

All the work is enqueued behind an event that is set only at the end, so nothing here can have
waited on the host. Needs pyopencl, and an OpenCL device with SVM.
"""

import ctypes

import numpy as np
import pyopencl as cl

import crossqueue as xq

SOURCE = """
kernel void set(global float *x) { x[get_global_id(0)] = get_global_id(0); }
kernel void add(global float *x, float term) { x[get_global_id(0)] += term; }
"""
N = 4096


@xq.kernel
def scale(i, out, x, factor):
    out[i] = x[i] * factor


def as_svm(array):
    """Show pyopencl an array's memory, which this does not touch."""
    return cl.SVM((ctypes.c_char * array.nbytes).from_address(xq.get_native(array)))


def work_together(q, context, theirs):
    """`q` and `theirs` are two queues of one context."""
    program = cl.Program(context, SOURCE).build()
    set_, add = program.set, program.add
    gate = cl.UserEvent(context)

    # pyopencl's queue, memory and event, as they are.
    wrapped = xq.make_queue("opencl", theirs, context=q.context)
    memory = cl.SVMAllocation(context, 4 * N, 64, cl.svm_mem_flags.READ_WRITE)
    x = xq.make_array("opencl", memory, N, "float32", queue=wrapped)
    y = q.empty(N, "float32")
    was_set = set_(theirs, (N,), None, memory, wait_for=[gate])
    scaled = q.parallel_for(N, scale, y, x, 2.0, depends_on=[xq.make_event("opencl", was_set)])

    # crossqueue's event, memory and queue.
    after = [cl.Event.from_int_ptr(xq.get_native(scaled))]
    added = add(theirs, (N,), None, as_svm(y), np.float32(1), wait_for=after)
    ours = cl.CommandQueue.from_int_ptr(xq.get_native(q))
    add(ours, (N,), None, as_svm(y), np.float32(10), wait_for=[added])
    tripled = q.parallel_for(N, scale, y, y, 3.0)

    # On the queue that both use, each one's commands follow the other's.
    last = wrapped.parallel_for(N, scale, x, y, 0.5)
    add(theirs, (N,), None, memory, np.float32(100))
    wrapped.copy(y, x)

    assert not (scaled.done or tripled.done or last.done)
    gate.set_status(cl.command_execution_status.COMPLETE)
    np.testing.assert_array_equal(y.numpy(), (np.arange(N) * 2 + 11) * 1.5 + 100)


# In crossqueue's context.
q = xq.Queue("opencl")
context = cl.Context.from_int_ptr(xq.get_native(q.context))
work_together(q, context, cl.CommandQueue(context))

# In pyopencl's.
context = cl.Context([cl.Device.from_int_ptr(xq.get_native(q.device))])
work_together(
    xq.Queue(context=xq.make_context("opencl", context)), context, cl.CommandQueue(context)
)
print(f"both results match NumPy, on {q.device.platform.name}")
