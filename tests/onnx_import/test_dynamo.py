"""What PyTorch's dynamo exporter does to a model must not change its plan."""

import numpy as np
import onnx
import pytest

import axiscope
from programs import assert_right, kinds, placements

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize(("kv_heads", "devices"), [(4, 2), (2, 2), (2, 4)])
def test_a_head_split_stays_out_of_the_batch_that_it_is_folded_with(save, kv_heads, devices):
    """The exporter transposes the keys as [batch × heads, seq, size]."""
    text = """(float[4, 5, 8] x) => (y) {
        q = MatMul(x, wq)  q4 = Reshape(q, heads)  qt = Transpose<perm = [0, 2, 1, 3]>(q4)
        k = MatMul(x, wk)  k5 = Reshape(k, grouped)  kt = Transpose<perm = [0, 2, 3, 1, 4]>(k5)  ke = Expand(kt, copies)
        k3 = Reshape(ke, folded)  k3t = Transpose<perm = [0, 2, 1]>(k3)  keys = Reshape(k3t, unfolded)
        y = MatMul(qt, keys)
    }"""
    shapes = {
        "heads": [4, 5, 4, 2],
        "grouped": [4, 5, kv_heads, 1, 2],
        "copies": [4, kv_heads, 4 // kv_heads, 5, 2],
        "folded": [16, 5, 2],
        "unfolded": [4, 4, 2, 5],
    }
    weights = {"wq": RANDOM.random((8, 8), "float32"), "wk": RANDOM.random((8, 2 * kv_heads), "float32")}
    path = save(text, **shapes, **weights)
    planned = axiscope.plan({"program": {"path": str(path)}, "mesh": {"tp": devices}, "shard": {"wq": "S[1]"}})
    assert not kinds(planned)
    assert [placements(planned)[name] for name in ("x", "wk")] == ["R", "S[1]" if kv_heads >= devices else "R"]
    assert_right(planned)


@pytest.fixture
def merged(save):
    """An MLP whose two biases were equal, and are stored as the second."""
    text = "(float[3, 8] x) => (y) { a = MatMul(x, w1)  b = Add(a, zeros)  c = MatMul(b, w2)  y = Add(c, zeros) }"
    w1, w2, bias = RANDOM.random((8, 8), "float32"), RANDOM.random((8, 8), "float32"), RANDOM.random(8, "float32")
    model = onnx.load(path := save(text, w1=w1, w2=w2, zeros=bias))
    model.graph.initializer[2].name = "down.bias"
    for node, module in zip(model.graph.node, ("up", "up", "down", "down"), strict=True):
        node.input[:] = [name.replace("zeros", "down.bias") for name in node.input]
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=f"['', '{module}', 'linear']")
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("shard", [{"w1": "S[1]"}, {"up.bias": "S[0]"}])
def test_each_module_has_its_own_copy_of_a_merged_bias(merged, agrees, shard):
    agrees(merged)
    planned = axiscope.plan({"program": {"path": str(merged)}, "mesh": {"tp": 2}, "shard": shard})
    assert kinds(planned) == ["all_reduce"]
    assert [placements(planned)[name] for name in ("up.bias", "down.bias", "y")] == ["S[0]", "R", "R"]
    assert_right(planned)


def test_an_export_gives_each_reader_of_a_merged_bias_its_own_spec(merged, tmp_path):
    planned = axiscope.plan({"program": {"path": str(merged)}, "mesh": {"tp": 2}, "shard": {"up.bias": "S[0]"}})
    (tmp_path / "plan.onnx").write_bytes(planned.export("onnx"))
    specs = [
        spec
        for node in onnx.load(tmp_path / "plan.onnx").graph.node
        for spec in node.device_configurations[0].sharding_spec
    ]
    assert [len(spec.sharded_dim) for spec in specs if spec.tensor_name == "down.bias"] == [1, 0]
    assert placements(axiscope.plan({"program": {"path": str(tmp_path / "plan.onnx")}})) == placements(planned)
