"""What a search gives back: rules that plan to what was found, a report, and refusals."""

import copy
import json

import numpy as np
import pytest

import axiscope
from axiscope.api.searching import find_plans
from axiscope.search.meshes import mesh_shapes
from axiscope.search.shortening import fold
from programs import assert_right, placements, script

MLP = {"program": {"example": "mlp"}, "dims": {"tokens": 4096, "model": 4096, "ffn": 16384}, "mesh": {"tp": 4}}
SLOW = {"flops": 1e9, "memory_bytes": 1e9, "memory_bandwidth": 1e9, "link_bandwidth": 1e9, "kernel_seconds": 0}
TINY_LLAMA = {
    "model_type": "llama",
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 5,
    "vocab_size": 50,
}


def totals(request):
    return axiscope.plan(request).to_json()["totals"]


def assert_plans_as_found(request, point):
    planned = totals(request | {"mesh": point["mesh"], "shard": point["shard"]})
    assert all(planned[key] == point[key] for key in ("seconds", "peak_bytes", "sent_bytes"))


@pytest.mark.parametrize(("batch", "limit"), [(1, 80e9), (8, 4e9)])
@pytest.mark.long
def test_llama_is_no_slower_than_any_preset_that_fits(batch, limit):
    request = {"program": {"example": "llama_8b"}, "dims": {"batch": batch, "seq": 2048}, "mesh": {"tp": 8}}
    report = find_plans(request, limit)
    (point,) = report["points"]
    presets = [each for each in axiscope.plan(request).to_json()["model"]["presets"] if len(each["mesh"]) == 1]
    rivals = [totals(request | {"shard": preset["shard"]}) for preset in presets]
    assert point["seconds"] <= min(rival["seconds"] for rival in rivals if rival["peak_bytes"] <= limit)
    assert point["peak_bytes"] <= limit and point["gap"] <= 0.03 and len(point["shard"]) <= 30
    assert_plans_as_found(request, point)


@pytest.mark.long
def test_a_search_refines_the_rules_of_parallel_without_repeating_them():
    request = {"program": {"config": TINY_LLAMA}, "dims": {"batch": 2, "seq": 8}, "parallel": {"pp": 2, "cp": 2}}
    found = axiscope.search(request)
    assert found["parallel"] == request["parallel"] and "*.scores" not in found["shard"]
    assert totals(found)["seconds"] <= totals(request)["seconds"]
    assert axiscope.plan(found).check().to_json()["matches"]
    assert "parallel" not in axiscope.search(request, devices=2)


def test_layers_are_solved_once():
    program = axiscope.plan({"program": {"config": TINY_LLAMA | {"num_hidden_layers": 20}}}).program
    folding = fold(program, dict.fromkeys(program.graph.nodes))
    layers = {node.name.split(".")[2]: count for node, count in folding.count.items() if ".layers." in node.name}
    assert layers == {"0": 1, "1": 18, "19": 1}
    assert all(len(nodes) == (20 if ".layers." in family.name else 1) for family, nodes in folding.members.items())


@pytest.mark.long
def test_a_rule_on_one_layer_holds_and_the_plan_gives_the_right_numbers():
    own = {"model.layers.2.mlp.up_proj.weight": "S[1]", "input_ids": "R"}
    request = {"program": {"config": TINY_LLAMA}, "dims": {"batch": 2, "seq": 6}, "mesh": {"tp": 3}, "hardware": SLOW}
    found = axiscope.search(request | {"shard": own})
    planned = axiscope.plan(found)
    assert {name: placements(planned)[name] for name in own} == own and own.items() <= found["shard"].items()
    assert totals(found)["seconds"] < totals(request | {"shard": own})["seconds"]
    assert_right(planned)


def layers(body, **shapes):
    """Twenty of `body`, in which `{n}` is the layer's number, `{m}` the next one's and `{pair}` half of it."""
    numbers = [{"n": n, "m": n + 1, "pair": n // 2} for n in range(20)]
    named = {name.format(**each): shape for each in numbers for name, shape in shapes.items()}
    return "".join(body.format(**each) for each in numbers), {"x0": (8, 32)} | named


def test_weights_that_two_layers_share_are_placed_with_their_readers():
    body, shapes = layers(
        "h{n} = R.nn.relu(R.matmul(x{n}, u{pair}))\nx{m} = R.add(R.matmul(h{n}, d{n}), x{n})\n",
        **{"u{pair}": (32, 128), "d{n}": (128, 32)},
    )
    request = {"program": {"source": script(f"{body}return x20", **shapes)}, "mesh": {"tp": 4}, "hardware": SLOW}
    by_hand = totals(request | {"shard": {"u*": "S[1]", "d*": "S[0]"}})
    assert totals(axiscope.search(request, by_hand["peak_bytes"]))["seconds"] <= by_hand["seconds"] * 1.000001


def test_a_cache_in_and_out_of_every_layer_counts_for_all_of_them():
    body, shapes = layers(
        "k{n} = R.matmul(x{n}, w{n})\nc{n} = R.concat((past{n}, k{n}), axis=0)\nx{m} = R.add(R.exp(k{n}), x{n})\n",
        **{"w{n}": (32, 32), "past{n}": (512, 32)},
    )
    source = script(f"{body}return (x20, {', '.join(f'c{n}' for n in range(20))})", **shapes)
    request = {"program": {"source": source}, "mesh": {"tp": 4}, "hardware": SLOW}
    limit = 1.1 * totals(request | {"shard": {"past*": "S[1]"}})["peak_bytes"]
    report = find_plans(request, limit)
    assert not report["stopped_on_time"] and totals(report["request"])["peak_bytes"] <= limit


def test_meshes_that_there_is_no_time_for_are_left_out():
    report = find_plans(MLP, devices=np.int64(360), time_limit=1e-9)
    assert report["stopped_on_time"] and len(report["points"]) == 1


def test_open_entries_are_filled_in_and_pairs_stay_pairs():
    request = MLP | {"mesh": [["dp", 2], ["tp", 2]], "shard": [["x", "R, ?"]]}
    before = copy.deepcopy(request)
    found = axiscope.search(request)
    assert request == before and isinstance(found["shard"], list)
    assert found | {"shard": None} == request | {"shard": None}
    assert placements(axiscope.plan(found))["x"] == "R, S[0]"


@pytest.mark.parametrize("example", ["attention", "fused_qkv", "pipeline", "loop_nest"])
def test_a_script_keeps_its_annotations(example):
    request = {"program": {"example": example}, "shard": {}, "hardware": SLOW}
    given, found = axiscope.plan(request), axiscope.plan(axiscope.search(request))
    assert all(placements(found)[node.name] == placements(given)[node.name] for node in given.partition.annotations)
    assert found.to_json()["totals"]["seconds"] <= given.to_json()["totals"]["seconds"]
    assert_right(found)


def test_a_number_of_devices_gives_points_on_each_mesh():
    told = []
    report = find_plans(MLP | {"shard": {"x": "R"}}, devices=4, progress=told.append)
    assert {len(point["mesh"]) for point in report["points"]} == {1, 2}
    for point in report["points"]:
        assert_plans_as_found(MLP, point)
    best = report["points"][report["best"]]
    assert best["seconds"] == min(point["seconds"] for point in report["points"])
    assert best["mesh"] == [["dp", 4]] and report["request"]["mesh"] == {"dp": 4}
    assert min(point["peak_bytes"] for point in report["points"]) < best["peak_bytes"] / 2
    assert "set aside" in report["notes"][0]
    shares = [each["progress"] for each in told]
    assert shares == sorted(shares) and told[-1] == json.loads(json.dumps(report))


def test_mesh_shapes_come_in_both_orders_only_across_nodes():
    assert mesh_shapes(7, 8) == [(7,)] and mesh_shapes(8, 8) == [(8,), (2, 4)]
    assert mesh_shapes(16, 8) == [(16,), (2, 8), (4, 4), (8, 2)]


def test_three_mesh_axes_are_solved_one_at_a_time():
    source = script("return R.nn.relu(R.matmul(x, w))", x=(4, 4, 4, 16), w=(16, 16))
    request = {"program": {"source": source}, "mesh": {"a": 2, "b": 2, "c": 2, "d": 2}, "hardware": SLOW}
    (point,) = find_plans(request)["points"]
    assert point["sent_bytes"] == 0 and point["seconds"] < totals(request)["seconds"] / 12


def test_the_least_memory_is_enough():
    report = find_plans(MLP, 1e6)
    least = report["least_memory_bytes"]
    assert report["request"] is None and f"{least:,} bytes" in report["refusal"]
    assert totals(axiscope.search(MLP, least))["peak_bytes"] == least


def test_a_search_that_runs_out_of_time_gives_its_best_and_its_gap():
    with pytest.warns(UserWarning, match=r"stopped on time, with an optimality gap of 7\d\.\d%"):
        found = axiscope.search(MLP, time_limit=1e-9)
    assert totals(found)["seconds"] > 3 * totals(axiscope.search(MLP))["seconds"]


@pytest.mark.parametrize(
    "arguments",
    [{"memory_limit": bad} for bad in (0, -1, "80GB", True, float("nan"), float("inf"))]
    + [{"devices": bad} for bad in (0, 2.5, 70_000)]
    + [{"time_limit": 0}],
    ids=str,
)
def test_a_bad_argument_is_named(arguments):
    with pytest.raises(axiscope.AxiscopeError, match=f"`{next(iter(arguments))}` is"):
        axiscope.search(MLP, **arguments)
