"""Folding and dead code, on graphs that no front end has made."""

import numpy as np
import pytest

from axiscope.ir.builder import GraphBuilder
from axiscope.ir.types import TensorType
from axiscope.passes.dead_code import remove_dead_code
from axiscope.passes.folding import fold_constants
from axiscope.passes.pipeline import run_passes
from programs import plan, script


@pytest.fixture
def graph():
    builder, type = GraphBuilder(), TensorType((3,), "float32")
    x, _ = (builder.parameter(name, type, "input") for name in ("x", "unread"))
    weight, ramp = builder.parameter("weight", type, "weight"), builder.constant("ramp", np.float32([1, 2, 3]))
    negated = builder.apply("negative", [builder.apply("square", [ramp], "squared")], "negated")
    builder.apply("exp", [builder.apply("add", [x, weight], "shifted")], "dead")
    return builder.finish([builder.apply("add", [x, negated], "y")])


def names(nodes):
    return " ".join(node.name for node in nodes)


def test_folding_computes_what_reads_only_constants(graph):
    folded = fold_constants(graph, set())
    assert names(folded.with_role("constant")) == "ramp squared negated"
    np.testing.assert_array_equal(folded.outputs[0].operands[1].attributes["value"], [-1, -4, -9])


def test_folding_stops_at_a_kept_op(graph):
    assert names(fold_constants(graph, {graph.by_name["squared"]}).with_role("constant")) == "ramp"


@pytest.mark.parametrize(
    ("kept", "left"),
    [([], "x unread ramp squared negated y"), (["shifted"], "x unread weight ramp squared negated shifted y")],
)
def test_dead_code_goes_but_for_inputs_and_what_is_kept(graph, kept, left):
    assert names(remove_dead_code(graph, {graph.by_name[name] for name in kept}).nodes) == left


def test_the_pipeline_removes_what_folding_leaves_unread(graph):
    assert names(run_passes(graph, set()).nodes) == "x unread negated y"


def test_a_rule_still_finds_a_script_s_dead_and_constant_tensors():
    source = script('ramp = R.arange(4, dtype="float32")\ndead = R.exp(x)\ny = R.add(x, ramp)\nreturn y', x=(4,))
    planned = plan(source, 2, {"dead": "S[0]", "ramp": "S[0]"})
    assert planned.node("ramp").op == "arange"
    assert planned.shards("dead") == planned.shards("ramp") == [[[(0, 2)]], [[(2, 4)]]]
