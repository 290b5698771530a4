"""Every pass leaves a script that reads back."""

import re

import numpy as np
import pytest

import axiscope
from axiscope.frontends.script import read_script
from axiscope.ir.printer import print_program
from axiscope.ops.reference import evaluate_graph
from programs import kinds, placements, plan, script, script_examples
from random_placements import FIRST_LEAN_SEED, random_plan


def snapshots(planned):
    return {snapshot["name"]: snapshot["script"] for snapshot in planned.passes()}


@pytest.mark.parametrize("example", script_examples(), ids=lambda example: example["name"])
def test_global_snapshots_plan_to_the_same_collectives(example):
    planned = axiscope.plan(example["request"])
    for name in ("Input", "PropagateSharding", "LegalizeRedistribute"):
        again = axiscope.plan({"program": {"source": snapshots(planned)[name]}})
        assert kinds(again) == kinds(planned), name
        shared = placements(planned).keys() & placements(again).keys()
        assert all(placements(again)[tensor] == placements(planned)[tensor] for tensor in shared), name


def test_local_snapshots_have_local_shapes_and_collectives():
    shown = snapshots(axiscope.plan({"program": {"example": "mlp"}}))
    assert list(shown)[1:] == ["PropagateSharding", "LegalizeRedistribute", "LowerGlobalViewToLocalView", "LowerDistIR"]
    assert 'R.dist.redistribute(down_partial, "mesh[0]", "R")' in shown["LegalizeRedistribute"]
    assert 'up: R.Tensor((128, 512), "float32") = R.matmul(x, w_up)' in shown["LowerGlobalViewToLocalView"]
    assert re.findall(r'"(ccl\.\w+)", (\w+)', shown["LowerDistIR"]) == [("ccl.allreduce", "down_partial")]


def test_a_local_snapshot_computes_the_first_devices_shard():
    source = script("y = R.tril(R.reshape(x, (6, 4))) + w\nreturn y", x=(24,), w=(6, 4))
    local = snapshots(plan(source, 4, {"x": "S[0]"}))["LowerDistIR"]
    x, w = np.arange(24, dtype="float32"), np.ones((6, 4), "float32")
    with axiscope.plan({"program": {"source": local}}).build() as run:
        np.testing.assert_array_equal(run({"x": x[:8], "w": w[:2]})[0], (np.tril(x.reshape(6, 4)) + w)[:2])


@pytest.mark.parametrize("seed", [*range(60), *range(FIRST_LEAN_SEED, FIRST_LEAN_SEED + 28)])
@pytest.mark.sampled(4)
def test_snapshots_of_random_plans_read_back(seed):
    planned, graph, arrays, _ = random_plan(seed)
    for name, text in snapshots(planned).items():
        program = read_script(text, {})
        printed = print_program(program)
        assert print_program(read_script(printed, {})) == printed, name
        given = {node.name: array for node, array in arrays.items()}
        parameters = [node for node in program.graph.nodes if node.role in ("input", "weight")]
        if not name.startswith("Lower") and all(node.name in given for node in parameters):
            results = evaluate_graph(program.graph, {node: given[node.name] for node in parameters})
            for got, expected in zip(results, evaluate_graph(graph, arrays), strict=True):
                np.testing.assert_allclose(got, expected, rtol=1e-4, atol=1e-4)
