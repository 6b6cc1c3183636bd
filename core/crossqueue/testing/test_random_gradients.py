"""A tape's gradients of seeded random kernels are those that dual numbers give in plain Python.

CROSSQUEUE_TEST_KERNELS is how many to run, and CROSSQUEUE_TEST_SEED the first one's seed.
"""

import math
import traceback

import numpy as np
import pytest

import crossqueue as xq
import crossqueue.array_api as xp
from crossqueue.testing._random_gradients import differences, make_case
from crossqueue.testing._random_seeds import in_batches


def problems_of(case, queue):
    program = case.program
    arrays = {name: queue.array(values) for name, values in case.before.items()}
    namespace = {"math": math, "np": np, "xp": xp, "xq": xq, "q": queue, **arrays}
    program.define(namespace)

    def wrong_values(when):
        memory = {name: arrays[name].numpy() for name in case.after}
        return [f"{when}, {problem}" for problem in differences(memory, case.after)]

    with xq.Tape() as tape:
        exec(program.launches, namespace)
    if problems := wrong_values("after the launches"):
        return problems

    outputs = [eval(view, namespace) for view in program.outputs]
    sources = [eval(view, namespace) for view in program.sources]
    weights = [queue.array(each) for each in case.weights]
    if len(outputs) > 1:
        gradients = tape.gradient(outputs, sources, seed=weights)
    else:
        try:
            seed = weights[0] if outputs[0].ndim else None
            gradients = tape.gradient(outputs[0], sources, seed=seed)
        except xq.GradientError as error:
            # An output that only dead code writes is refused, where its gradient would be zero.
            if "never saw the output" in str(error) and not any(
                map(np.any, case.gradients.values())
            ):
                return []
            raise
    got = {view: each.numpy() for view, each in zip(program.sources, gradients, strict=True)}
    problems = [f"the gradient by {problem}" for problem in differences(got, case.gradients)]
    return problems + wrong_values("after the gradient")


def report(case, problems):
    program = case.program
    return "\n".join(
        [
            f"seed {case.seed}; to run it alone, "
            f"set CROSSQUEUE_TEST_SEED={case.seed} CROSSQUEUE_TEST_KERNELS=1",
            *problems,
            *(f"{number:4} {line}" for number, line in enumerate(program.kernels.splitlines(), 1)),
            f"shapes: {program.shapes}",
            program.launches,
            f"tape.gradient([{', '.join(program.outputs)}], [{', '.join(program.sources)}])",
        ]
    )


@pytest.mark.needs("fp64")
@in_batches(default_count=12, size=4)
def test_gradients_of_random_kernels_agree_with_dual_numbers(queue, batch):
    reports = []
    for case in map(make_case, batch):
        try:
            problems = problems_of(case, queue)
        except Exception:  # A crash in the compiler needs its seed and its source too.
            problems = [traceback.format_exc(limit=-6)]
        if problems:
            reports.append(report(case, problems))
    if reports:
        pytest.fail("\n\n".join(reports), pytrace=False)
