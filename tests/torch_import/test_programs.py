"""Exports plan, run and train as PyTorch's own modules do."""

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.ops.reference import evaluate_graph
from torch_import.exports import plan_of, recorded

SPLITS = {
    "decoder": {"*.qkv.weight": "S[0]", "*.mlp.1.weight": "S[0]", "head.weight": "S[0]"},
    "vision": {"x": "S[0]"},
    "in_place": {"x": "S[1]"},
    "stops": {"first.weight": "S[0]"},
    "lookups": {"bag.weight": "S[0]"},
}
FILES = [f"{name}{form}" for name in SPLITS for form in ("", ".decomposed")]
TRAIN = {"kind": "train", "optimizer": "none"}


def sizes(name):
    return {"decoder": {"batch": 4, "seq": 6}, "decoder.decomposed": {"ids_0": 4, "ids_1": 6}}.get(name, {})


def evaluated(plan, inputs):
    graph = plan.program.graph
    arrays = {node: read() for node, read in plan.program.stored.items()}
    return evaluate_graph(graph, arrays | {graph.by_name[name]: array for name, array in inputs.items()})


def messages(plan):
    return " ".join(note["message"] for note in plan.to_json()["diagnostics"])


@pytest.mark.parametrize("name", FILES)
def test_the_graph_computes_what_pytorch_does(name):
    results = evaluated(plan_of(name, dims=sizes(name)), recorded(name, "in"))
    for got, want in zip(results, recorded(name, "out").values(), strict=True):
        np.testing.assert_allclose(got, want, 1e-4, 1e-5, strict=True)


@pytest.mark.long
@pytest.mark.parametrize("name", [name for name in FILES[::-1] if name != "stops.decomposed"])
def test_two_devices_find_pytorchs_gradients(name):
    plan = plan_of(name, dims=sizes(name), workload=TRAIN, mesh={"d": 2}, shard=SPLITS[name.partition(".")[0]])
    with plan.build(1) as run:
        got = dict(zip(plan.to_json()["outputs"], run(recorded(name, "in")), strict=True))
    wanted = {f"{weight}.grad": array for weight, array in recorded(name, "grad").items()}
    assert got.keys() == {"loss", *wanted}
    for gradient, want in wanted.items():
        np.testing.assert_allclose(got[gradient], want, 1e-3, 1e-5, err_msg=gradient)


@pytest.mark.parametrize("recompute", ["none", "full"])
def test_no_gradient_passes_where_pytorch_stops_it(recompute):
    plan = plan_of("stops", workload=TRAIN | {"recompute": recompute})
    with plan.build(1) as run:
        _, weight, bias = run(recorded("stops", "in"))
    wanted = recorded("stops", "grad")
    np.testing.assert_allclose(weight, wanted["first.weight"], 1e-4, 1e-6)
    np.testing.assert_allclose(bias, wanted["first.bias"], 1e-4, 1e-6)


@pytest.mark.parametrize("name", ["decoder", "decoder.decomposed", "meta"])
def test_tensors_have_pytorchs_names_and_modules(name):
    graph = plan_of(name).program.graph
    assert graph.by_name["embedding.weight"].aliases == ("head.weight",)
    assert graph.by_name["rates"].is_buffer
    assert graph.by_name["layers.1.mlp.3.weight"].scope == ("layers.1", "mlp.3")
    assert graph.by_name["layers.1.mlp.2.gelu"].scope == ("layers.1", "mlp.2")
    assert [node.scope for node in graph.nodes if node.op == "nn.attention"] == [("layers.0",), ("layers.1",)]


def test_one_rule_for_each_block_gives_tensor_parallelism():
    plan = plan_of("decoder", mesh={"tp": 2}, shard={"*.qkv.weight": "S[0]", "*.mlp.1.weight": "S[0]"})
    assert [each["kind"] for each in plan.to_json()["collectives"]] == ["all_reduce"] * 4


def test_dimensions_default_to_the_examples_and_stay_in_their_range():
    assert plan_of("decoder").program.dimensions == {"batch": 2, "seq": 3}
    assert plan_of("decoder", dims={"batch": 1}).program.graph.outputs[0].type.shape == (1, 3, 16)
    with pytest.raises(AxiscopeError, match="exported for a `seq` of 1 to 64, and it is 65"):
        plan_of("decoder", dims={"seq": 65})
    with pytest.raises(AxiscopeError, match=r"no dimension `length`\. It has `batch`, `seq`"):
        plan_of("decoder", dims={"length": 4})


def test_microbatches_divide_the_symbolic_batch():
    plan = plan_of("decoder", dims=sizes("decoder"), workload=TRAIN | {"microbatches": 2})
    assert plan.program.graph.by_name["ids"].type.shape == (2, 6)


def test_a_size_at_which_the_code_takes_another_branch_is_refused():
    (result,) = evaluated(
        plan_of("guarded", dims={"x_0": 5}), {"x": np.ones(5, "float32"), "y": np.ones(11, "float32")}
    )
    np.testing.assert_array_equal(result, np.full(10, 2))
    with pytest.raises(AxiscopeError, match="% 3"):
        plan_of("guarded", dims={"x_0": 6})


def test_a_meta_module_runs_on_random_weights_which_are_never_saved(tmp_path):
    plan = plan_of("meta")
    assert "no values for `rates` and" in messages(plan)
    assert np.isfinite(evaluated(plan, recorded("decoder", "in"))[0]).all()
    with pytest.raises(AxiscopeError, match="no weights of its own"):
        plan.write_shards(tmp_path)


def test_an_unknown_op_is_named_with_its_module():
    plan = plan_of("unknown")
    assert "op `aten.special_i0`, which makes `1.0.special_i0` in the module `1.0`, is not supported" in messages(plan)
    with pytest.raises(AxiscopeError, match=r"`1\.0\.special_i0` calls `aten\.special_i0`"):
        plan.build()


def test_a_shape_that_depends_on_data_is_named_with_its_module():
    with pytest.raises(AxiscopeError, match=r"`aten\.index\.Tensor` in the module `1\.0`.*depends on data"):
        plan_of("selecting")


def test_what_training_mode_leaves_out_is_said():
    assert "dropout is left out" in messages(plan_of("dropping"))
    assert "changes `down.1.num_batches_tracked`" in messages(plan_of("vision"))
    assert "dropout" not in messages(plan_of("vision"))
