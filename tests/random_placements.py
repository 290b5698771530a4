"""The central property: any graph, on any mesh, with any placements, gives the unsharded answer.

`python tests/random_placements.py FIRST COUNT` checks many more seeds than the test suite does. Those from
`FIRST_LEAN_SEED` on give the programs of `random_lean`.
"""

import functools
import itertools
import os
import random
import sys
import tempfile
import traceback
from collections import Counter

import numpy as np

import axiscope
from axiscope.ir.graph import Annotation, Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.ir.verifier import verify_graph
from axiscope.ops.reference import evaluate_graph
from axiscope.sharding.legalize import verify_sharded
from programs import BARE_REQUEST
from random_lean import kind_of, lean_annotations, lean_program
from random_programs import random_program

FIRST_LEAN_SEED = 1_000_000
SAVINGS = ("P", "maximum", "sum", "totals", "borders")


def random_mesh(choose, first_device=0):
    sizes = {1: (2, 2, 3, 4, 5, 7), 2: (1, 2, 2, 3, 4), 3: (1, 2, 2, 2, 3)}
    rank = choose.choice((1, 1, 2, 2, 3))
    shape = tuple(choose.choice(sizes[rank]) for _ in range(rank))
    return DeviceMesh.create(shape, devices=range(first_device, first_device + int(np.prod(shape))))


def random_plan(seed):
    """A plan, its graph and its inputs. One in six has a second mesh, which may share devices with the first."""
    choose = random.Random(seed)
    if seed >= FIRST_LEAN_SEED:
        (graph, arrays), meshes = lean_program(seed), (random_mesh(choose),)
        annotations = lean_annotations(graph, meshes[0], choose)
    else:
        graph, arrays = random_program(seed)
        meshes = (random_mesh(choose), *([random_mesh(choose, choose.choice((0, 1, 30)))] if seed % 6 == 0 else []))
        annotations = random_annotations(graph, meshes, choose)
    return axiscope.Plan(Program(graph, meshes, annotations), meshes, [], BARE_REQUEST), graph, arrays, annotations


def random_annotations(graph, meshes, choose):
    density, annotations = choose.choice((0.1, 0.3, 0.8)), {}
    for node in graph.nodes:
        if choose.random() < density or node is graph.nodes[0]:
            mesh, options = choose.randrange(len(meshes)), ["R", "?", *range(node.type.rank), *range(node.type.rank)]
            entries = tuple(choose.choice(options) for _ in meshes[mesh].shape)
            annotations[node] = Annotation(Placement(entries), mesh)
    return annotations


def savings_of(plan):
    """What its collectives send in place of tensors, and `P` if it leaves a tensor partial."""
    program = plan.partition.program
    parts = {"borders" if exchange.is_halo else step.part for step, exchange in program.communication} - {""}
    return parts | {"P" for step in program.placed.values() if step.tensor.is_partial}


@functools.cache
def _savings(seed):
    return savings_of(random_plan(seed)[0])


def lean_seed(saving, number=0):
    """Of the plans that make this saving, the seed of the one with this number."""
    likely = (seed for seed in range(FIRST_LEAN_SEED, FIRST_LEAN_SEED + 5000) if kind_of(seed) == saving)
    seeds = (seed for seed in likely if saving in _savings(seed))
    return next(itertools.islice(seeds, number, None))


def check_seed(seed, target=None):
    """Gives the kinds of exchange that the plan used, and its savings."""
    plan, graph, arrays, annotations = random_plan(seed)
    plan = axiscope.annotate_device_placement(plan, lambda op: target) if target else plan
    verify_graph(graph)
    verify_sharded(plan.partition.program)
    shown = plan.to_json()
    for node, annotation in annotations.items():
        placed = shown["tensors"][node.name]["placement"].split(", ")
        assert all(
            asked in ("?", got) for asked, got in zip(str(annotation.placement).split(", "), placed, strict=True)
        )
        assert all(axis["why"] for axis in plan.explain(node.name)["axes"])
    with plan.build() as run:
        results = run({node.name: array for node, array in arrays.items() if node.role != "constant"})
    for got, expected in zip(results, evaluate_graph(graph, arrays), strict=True):
        assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(got, expected, rtol=0, atol=1e-4 * np.abs(expected).max() + 1e-6)
        else:
            np.testing.assert_array_equal(got, expected)
    return {move["kind"] for move in shown["collectives"] + shown["transfers"]} | savings_of(plan)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    tally = Counter()
    with tempfile.TemporaryDirectory() as os.environ["AXISCOPE_DATA_DIR"]:
        for seed in range(first, first + count):
            try:
                tally.update(["right", *check_seed(seed)])
            except Exception as error:
                tally["wrong" if isinstance(error, AssertionError) else "crashed"] += 1
                print(f"seed {seed}:", "".join(traceback.format_exception(error, limit=-2))[-900:], flush=True)
    print(dict(tally))
    sys.exit(tally["right"] != count)
