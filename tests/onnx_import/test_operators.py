"""The operators that are compositions compute what ONNX Runtime does, under any split, and have the right gradient."""

import numpy as np
import pytest

import axiscope
from axiscope.api.loading import load_program
from axiscope.api.request import ProgramSource
from axiscope.ir.types import FLOATS
from onnx_import.operator_cases import CASES
from programs import assert_right
from training.gradients import assert_as_finite_differences, step_of

each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.id)
each_sloped_case = pytest.mark.parametrize("case", [case for case in CASES if case.has_slope], ids=lambda case: case.id)


@each_case
def test_it_agrees_with_onnx_runtime(case, save, agrees):
    program = agrees(save(case.text, case.opset, **case.initializers))
    assert not program.diagnostics


def splits_of(path, **fields):
    """A plan for each axis of `x`, and of the first weight."""
    request = {"program": {"path": str(path)}, "mesh": {"tp": 2}, **fields}
    graph = axiscope.plan(request).program.graph
    for node in (graph.by_name["x"], *graph.with_role("weight")[:1]):
        for axis in (axis for axis, size in enumerate(node.type.shape) if size > 1):
            yield axiscope.plan(request | {"shard": {node.name: f"S[{axis}]"}})


@each_case
@pytest.mark.sampled(40)
def test_any_split_gives_the_same_numbers(case, save):
    for plan in splits_of(save(case.text, case.opset, **case.initializers)):
        assert_right(plan)


@each_sloped_case
@pytest.mark.sampled(8)
def test_the_gradient_is_that_of_finite_differences(case, save):
    wide = {name: np.asarray(value) for name, value in case.initializers.items()}
    wide = {name: value.astype("float64") if value.dtype == "float32" else value for name, value in wide.items()}
    path = save(case.text.replace("float[", "double["), case.opset, **wide)
    program, chance = load_program(ProgramSource(path=str(path)), {}), np.random.default_rng(0)
    arrays = {node: read() for node, read in program.stored.items()}
    for node in program.graph.with_role("input"):
        is_float = node.type.dtype in FLOATS
        arrays[node] = (chance.standard_normal if is_float else np.ones)(node.type.shape).astype(node.type.dtype)
        node.op = "weight" if is_float else "input"
    step = step_of(program)
    assert step.training.gradients
    assert_as_finite_differences(step, arrays)


@each_sloped_case
@pytest.mark.long
def test_any_split_gives_the_same_gradient(case, save):
    text = case.text.replace("] x", "] given", 1).replace("{", "{ x = Mul(given, gain) ", 1)
    shape = tuple(map(int, text.split("[")[1].split("]")[0].split(",")))
    path = save(text, case.opset, gain=np.full(shape, 0.9, "float32"), **case.initializers)
    for plan in splits_of(path, workload={"kind": "train", "optimizer": "none"}):
        assert plan.check().to_json()["matches"]
