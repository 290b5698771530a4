import numpy as np
import pytest

from axiscope.ir.expression import Apply, walk
from axiscope.ir.types import FLOATS
from axiscope.ir.verifier import verify_graph
from axiscope.ops import OPS
from axiscope.ops.reference import evaluate_form, evaluate_graph
from random_programs import FEATURES, RARE_SEEDS, loop_nest, random_program


@pytest.fixture(scope="module")
def programs():
    return [random_program(seed) for seed in (*range(2 * len(FEATURES)), -1, -2)]


def test_one_round_of_seeds_covers_every_op(programs):
    rare = list(map(random_program, RARE_SEEDS))
    for batch in ([*programs[: len(FEATURES)], programs[-1], *rare], programs[len(FEATURES) :] + rare):
        used = {node.op for graph, _ in batch for node in graph.with_role("activation")}
        assert used == {*OPS, "call_tir"} - {"grad.no_grad"}  # with that, a gradient is no longer the slope


def test_loop_nests_cover_the_hard_accesses():
    graphs = [random_program(FEATURES.index(loop_nest) + turn * len(FEATURES))[0] for turn in range(100)]
    forms = [node.form for graph in graphs for node in graph.nodes if node.op == "call_tir"]
    functions = {part.function for form in forms for part in walk(form.body) if isinstance(part, Apply)}
    assert functions >= {"floor_divide", "floor_mod", "checked", "select", "cast"}
    assert {len(form.reductions) for form in forms} == {0, 1, 2}


def test_programs_are_valid_and_small(programs):
    for graph, arrays in programs:
        verify_graph(graph)
        assert 3 <= len(graph.with_role("activation")) <= 12
        assert 1 <= len(set(graph.outputs)) == len(graph.outputs) <= 3
        assert all(readers or node in graph.outputs for node, readers in graph.consumers.items())
        assert set(arrays) == {*graph.with_role("input"), *graph.with_role("weight")}


def test_a_seed_always_gives_the_same_program(programs):
    (graph, arrays), (again, arrays_again) = programs[7], random_program(7)
    assert [(node.name, node.form) for node in graph.nodes] == [(node.name, node.form) for node in again.nodes]
    assert all(map(np.array_equal, arrays.values(), arrays_again.values()))


def test_index_forms_give_the_answer_of_the_references(programs):
    """They round differently, so this also shows that the programs are well conditioned."""
    for seed, (graph, arrays) in enumerate(programs):
        values = arrays | {node: node.attributes["value"] for node in graph.with_role("constant")}
        for node in graph.with_role("activation"):
            values[node] = evaluate_form(node.form, [values[operand] for operand in node.operands])
        for node, expected in zip(graph.outputs, evaluate_graph(graph, arrays), strict=True):
            error = np.abs(values[node].astype("float64") - expected).max()
            assert error <= (2e-5 * np.abs(expected).max() if node.type.dtype in FLOATS else 0), f"seed {seed}"
