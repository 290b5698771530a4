"""Which indices each device ends up with."""

import pytest

import axiscope
from programs import assert_right, kinds, placements, plan, script


def held(planned, name, axis):
    return [device[axis] for device in planned.shards(name)]


def test_uneven_and_empty_shards_are_torch_chunks():
    planned = plan(script("return R.max(x, axis=[0])", x=(9, 4)), 4, {"x": "S[0]"})
    assert held(planned, "x", 0) == [[(0, 3)], [(3, 6)], [(6, 9)], []]
    assert_right(planned)


def test_two_mesh_axes_chunk_the_chunks():
    planned = plan(script("return R.exp(x)", x=(9, 2)), {"a": 2, "b": 2}, {"x": "S[0], S[0]"})
    assert held(planned, "x", 0) == [[(0, 3)], [(3, 5)], [(5, 7)], [(7, 9)]]
    assert kinds(planned) == []
    assert_right(planned)


def attention(heads, kv_heads, spread, size=4):
    """`spread` repeats the KV heads of `{}`, in one of the ways in which models do."""
    shape = {"heads": heads, "kv": kv_heads, "group": heads // kv_heads, "size": size}
    body = f"""
        q = R.reshape(R.matmul(x, wq), (1, 5, {heads}, {size}))
        k = R.reshape(R.matmul(x, wk), (1, 5, {kv_heads}, {size}))
        v = R.reshape(R.matmul(x, wv), (1, 5, {kv_heads}, {size}))
        mixed = R.nn.attention(q, {spread.format("k", **shape)}, {spread.format("v", **shape)})
        return R.matmul(R.reshape(mixed, (1, 5, {heads * size})), wo)
    """
    wide, narrow = heads * size, kv_heads * size
    return script(body, x=(1, 5, 6), wq=(6, wide), wk=(6, narrow), wv=(6, narrow), wo=(wide, 6))


SPREADS = [
    "{}",
    "R.repeat({}, {group}, axis=2)",
    "R.reshape(R.broadcast_to(R.expand_dims({}, 3), (1, 5, {kv}, {group}, {size})), (1, 5, {heads}, {size}))",
]


@pytest.mark.parametrize("spread", SPREADS)
@pytest.mark.parametrize("rules", [["wq"], ["wq", "wk", "wv"], ["wk"]])
@pytest.mark.parametrize(
    ("heads", "kv_heads", "devices", "query_heads", "key_heads"),
    [
        (9, 9, 2, [(0, 5), (5, 9)], [(0, 5), (5, 9)]),
        (9, 3, 2, [(0, 6), (6, 9)], [(0, 2), (2, 3)]),
        (8, 2, 4, [(0, 2), (2, 4), (4, 6), (6, 8)], [(0, 1), (0, 1), (1, 2), (1, 2)]),
        (12, 3, 4, [(0, 3), (3, 6), (6, 9), (9, 12)], [(0, 1), (0, 2), (1, 3), (2, 3)]),
    ],
)
def test_attention_is_cut_by_whole_heads(spread, rules, heads, kv_heads, devices, query_heads, key_heads):
    planned = plan(attention(heads, kv_heads, spread), devices, dict.fromkeys(rules, "S[1]"))
    assert kinds(planned) == ["all_reduce"]
    assert held(planned, "wq", 1) == [[(4 * start, 4 * stop)] for start, stop in query_heads]
    if "wk" in rules or kv_heads >= devices:
        assert held(planned, "wk", 1) == [[(4 * start, 4 * stop)] for start, stop in key_heads]
    assert_right(planned)


def test_two_mesh_axes_share_kv_heads_too():
    planned = plan(attention(8, 2, "{}"), {"a": 2, "b": 2}, dict.fromkeys(("wq", "wk", "wv"), "S[1], S[1]"))
    assert held(planned, "wk", 1) == [[(0, 4)], [(0, 4)], [(4, 8)], [(4, 8)]]
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


def test_a_fused_weight_gives_each_device_whole_heads_of_each_unequal_part():
    body = """
        parts = R.split(R.matmul(x, w), [24, 36], axis=2)
        q = R.reshape(parts[0], (1, 5, 6, 4))
        k = R.reshape(parts[1], (1, 5, 3, 4))
        v = R.reshape(parts[2], (1, 5, 3, 4))
        return R.matmul(R.reshape(R.nn.attention(q, k, v), (1, 5, 24)), wo)
    """
    planned = plan(script(body, x=(1, 5, 6), w=(6, 48), wo=(24, 6)), 2, {"w": "S[1]"})
    assert held(planned, "w", 1) == [[(0, 16), (24, 32), (36, 44)], [(16, 24), (32, 36), (44, 48)]]
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


@pytest.mark.parametrize("pick", ["R.split(packed, 3, axis=1)[{}]", "R.take(packed, R.const({}, 'int64'), axis=1)"])
@pytest.mark.parametrize("devices", [2, 3])
def test_a_fused_weight_that_is_unpacked_by_reshape(pick, devices):
    body = f"""
        packed = R.reshape(R.matmul(x, w), (5, 3, 6, 2))
        mixed = {pick.format(0)} * {pick.format(1)} + {pick.format(2)}
        return R.matmul(R.reshape(mixed, (5, 12)), wo)
    """
    planned = plan(script(body, x=(5, 4), w=(4, 36), wo=(12, 4)), devices, {"w": "S[1]"})
    assert held(planned, "w", 1)[0] == [(start, start + 12 // devices) for start in (0, 12, 24)]
    assert kinds(planned) == ["all_reduce"]
    assert_right(planned)


def test_weights_that_are_concatenated_and_split_again_stay_put():
    body = """
        parts = R.split(R.matmul(x, R.concat((gate, up), axis=1)), 2, axis=1)
        return R.matmul(R.nn.silu(parts[0]) * parts[1], down)
    """
    planned = plan(script(body, x=(3, 4), gate=(4, 6), up=(4, 6), down=(6, 4)), 2, {"gate": "S[1]"})
    assert (placements(planned)["up"], kinds(planned)) == ("S[1]", ["all_reduce"])
    assert_right(planned)


@pytest.mark.parametrize(
    ("shape", "placement", "new_shape", "result"),
    [
        ((7, 10), "S[0]", (70,), "S[0]"),
        ((5, 3, 4), "S[2]", (5, 12), "S[1]"),
        ((4, 6), "S[0]", (6, 4), "S[0]"),
        ((6, 8), "S[1]", (2, 3, 2, 4), "S[2]"),
        ((2, 6, 4), "S[1]", (12, 4), "S[0]"),
    ],
)
def test_a_split_goes_through_a_reshape_for_free(shape, placement, new_shape, result):
    planned = plan(script(f"y = R.reshape(x, {new_shape})\nreturn y", x=shape), 2, {"x": placement})
    assert (placements(planned)["y"], kinds(planned)) == (result, [])
    assert_right(planned)


def test_a_shift_moves_single_rows_and_gathers_nothing():
    body = "y = R.concat((R.strided_slice(x, [0], [1], [12]), R.strided_slice(x, [0], [0], [1])))\nreturn y"
    planned = plan(script(body, x=(12, 5)), 4, {"x": "S[0]", "y": "S[0]"})
    assert held(planned, "x", 0) == held(planned, "y", 0) == [[(0, 3)], [(3, 6)], [(6, 9)], [(9, 12)]]
    assert set(kinds(planned)) == {"permute"}
    assert planned.to_json()["totals"]["sent_bytes"] <= 4 * 5 * 4
    assert_right(planned)


@pytest.mark.parametrize("workload", ["forward", "train"])
def test_the_units_of_an_axis_are_its_heads_or_its_elements(workload):
    sizes = {"hidden_size": 36, "intermediate_size": 10, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = {"model_type": "llama", "num_hidden_layers": 1, "vocab_size": 8, **sizes}
    planned = axiscope.plan({"program": {"config": config}, "dims": {"seq": 2}, "workload": workload})
    ending = ".grad" if workload == "train" else ""
    expected = {"self_attn.q_proj": [9, 36], "self_attn.k_proj": [3, 36], "mlp.down_proj": [36, 10]}
    for module, units in expected.items():
        assert [axis["units"] for axis in planned.explain(f"model.layers.0.{module}.weight{ending}")["axes"]] == units
