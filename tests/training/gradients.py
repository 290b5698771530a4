"""Gradients by our pass and by finite differences.

`python tests/training/gradients.py FIRST COUNT` checks many more random graphs than the test suite does.
"""

import random
import sys
import traceback
from collections import Counter
from dataclasses import replace

import numpy as np

import axiscope
from axiscope.documents.workloads import Workload
from axiscope.ir.graph import Program
from axiscope.ir.verifier import verify_graph
from axiscope.ops.reference import evaluate_graph
from axiscope.ops.reference.steps import Steps
from axiscope.workloads.training import microbatch_of, training_step
from programs import BARE_REQUEST
from random_placements import random_plan


def step_of(program, meshes=(), **settings):
    workload = Workload(kind="train", optimizer="none", **settings)
    microbatch = microbatch_of(None, program, workload, 1)
    step = training_step(microbatch.loss.program, microbatch, workload, meshes, "1f1b")
    verify_graph(step.graph)
    return step


def derived(step, arrays):
    found = Steps(step, arrays).gradients()
    return {weight: found[gradient] for weight, gradient in step.training.gradients.items()}


def slope(step, arrays, weight, direction, size=1e-6):
    """Of the loss along a direction, from the forward graph alone."""
    ends = (
        evaluate_graph(step.training.forward, arrays | {weight: np.asarray(arrays[weight] + sign * size * direction)})
        for sign in (1, -1)
    )
    return float(np.subtract(*ends)[0]) / (2 * size)


def assert_as_finite_differences(step, arrays):
    chance = np.random.default_rng(0)
    for weight, gradient in derived(step, arrays).items():
        for direction in chance.standard_normal((3, *weight.type.shape)):
            scale = np.abs(gradient).sum() + 1e-3
            assert abs(slope(step, arrays, weight, direction) - (gradient * direction).sum()) < 1e-5 * scale, weight


def check_seed(seed):
    """A random graph under random placements gives the unsharded gradients. False if nothing in it can learn."""
    forward, graph, arrays, annotations = random_plan(seed)
    choose, meshes = random.Random(seed), forward.meshes
    for node in graph.with_role("input"):
        node.op = "weight" if node.type.dtype == "float32" and choose.random() < 0.7 else "input"
    program = Program(replace(graph, outputs=graph.outputs[::-1]), meshes, annotations)
    try:
        step = step_of(program, meshes, recompute=choose.choice(("none", "selective", "full")))
    except axiscope.AxiscopeError:
        return False
    planned = axiscope.Plan(step, meshes, [], BARE_REQUEST)
    shown = planned.to_json()
    assert all(move["why"] for move in shown["collectives"] + shown["transfers"])
    assert all(axis["why"] for name in shown["order"] for axis in planned.explain(name)["axes"])
    assert sum(shown["totals"]["memory"].values()) == shown["totals"]["peak_bytes"]
    expected = derived(step_of(replace(program, annotations={})), arrays)
    with planned.build() as run:
        _, *results = run({node.name: array for node, array in arrays.items()})
    largest = max(np.abs(each).max() for each in expected.values())
    for got, wanted in zip(results, expected.values(), strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=1e-3 * np.abs(wanted).max() + 1e-4 * largest + 2e-5)
    return True


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    tally = Counter()
    for seed in range(first, first + count):
        try:
            tally["right" if check_seed(seed) else "nothing learns"] += 1
        except Exception as error:
            tally["wrong" if isinstance(error, AssertionError) else "crashed"] += 1
            print(f"seed {seed}:", "".join(traceback.format_exception(error, limit=-2))[-900:], flush=True)
    print(dict(tally))
    sys.exit(tally["wrong"] + tally["crashed"] > 0)
