"""Presets give the textbook's collectives, a shrunken model shards as the original does, and the examples plan."""

import math
from collections import Counter

import pytest

import axiscope
from axiscope.examples import list_examples
from huggingface.cases import CHECKPOINTS, FAMILIES, assert_logits, config_of, plan_of, program_of
from programs import kinds

PROJECTIONS = {"gpt2": 4, "phi3": 4}  # in each layer; the others have 7
MODELS = {
    example["name"]: example["request"] for example in list_examples() if "config" in example["request"]["program"]
}


def under_each_preset(request):
    for preset in axiscope.plan(request).to_json()["model"]["presets"]:
        yield preset, axiscope.plan(request | {"mesh": preset["mesh"], "shard": preset["shard"]})


@pytest.mark.parametrize(
    ("family", "dims"),
    [
        *((family, {"batch": 8, "seq": 8}) for family in ("gpt2", "mistral", "qwen2")),
        *((family, {"batch": 64, "seq": 1024}) for family in ("llama", "phi3")),
        ("qwen3", {"batch": 1}),
    ],
    ids=str,
)
@pytest.mark.sampled(5)
def test_the_collectives_are_the_textbooks(family, dims):
    """Whether the weights or the activations are the larger. The embedding is left to the partitioner under fsdp."""
    config = {"model_type": family, "num_hidden_layers": 1} | ({"num_key_value_heads": 4} if family != "gpt2" else {})
    names = []
    for preset, planned in under_each_preset({"program": {"config": config}, "dims": dims}):
        name, found = preset["name"], Counter()
        for collective in planned.to_json()["collectives"]:
            is_lookup = collective["tensor"].startswith(("input_ids", "model.embed_tokens", "transformer.wte"))
            is_free = "fully_sharded" in name or dims["batch"] == 1
            if not (is_lookup and is_free and collective["mesh_axes"] != ["tp"]):
                found[collective["kind"], *collective["mesh_axes"], collective["tensor"].endswith(".matrix")] += 1
        expected = {("all_reduce", "tp", False): 3} if "tensor" in name else {}
        if "sequence" in name:
            expected |= {("all_gather", "tp", False): 3, ("reduce_scatter", "tp", False): 3}
        if "fully_sharded" in name:
            # A tied table may be gathered once, for the lookup and the head alike.
            gathered = {each["tensor"] for each in planned.to_json()["collectives"] if "fsdp" in each["mesh_axes"]}
            has_head = "transformer.wte.weight" not in gathered
            expected |= {("all_gather", "fsdp", True): PROJECTIONS.get(family, 7) + has_head}
        assert found == expected, name
        assert ("set `batch`" in preset["lesson"]) == (dims["batch"] == 1 and name not in ("tensor", "sequence"))
        names.append(name)
    assert len(set(names)) == 9


@pytest.mark.parametrize(("devices", "meshes"), [(1, {(8,), (2, 4)}), (3, {(3,)}), (36, {(36,), (6, 6), (9, 4)})])
def test_presets_keep_the_number_of_devices(devices, meshes):
    presets = plan_of(CHECKPOINTS / "gpt2", mesh={"x": devices}).to_json()["model"]["presets"]
    assert {tuple(size for _, size in preset["mesh"]) for preset in presets} == meshes


@pytest.mark.parametrize("hardware", ["h100", "tpu-v5e"])
@pytest.mark.parametrize("devices", [6, 9, 12, 16, 24, 36, 128, 256, 4096])
def test_a_mix_keeps_each_group_of_tp_in_one_node(devices, hardware):
    shown = plan_of(CHECKPOINTS / "gpt2", mesh={"x": devices}, hardware=hardware).to_json()
    per_node, meshes = shown["hardware"]["devices_per_node"], [dict(p["mesh"]) for p in shown["model"]["presets"]]
    sizes = {mesh["tp"] for mesh in meshes if "tp" in mesh and len(mesh) == 2}
    assert sizes or (devices, hardware) == (9, "h100")
    assert all(first // per_node == (first + tp - 1) // per_node for tp in sizes for first in range(0, devices, tp))
    assert devices != 256 or sizes == {8 if hardware == "h100" else 16}


@pytest.mark.parametrize("family", ["llama", "gpt2"])
@pytest.mark.sampled(2)
def test_every_preset_shares_all_the_work(family):
    config = {"model_type": family, "num_hidden_layers": 1, "vocab_size": 4096}
    request = {"program": {"config": config}, "dims": {"batch": 16, "seq": 64}}
    whole = axiscope.plan(request).to_json()["totals"]["flops"]
    for preset, planned in under_each_preset(request | {"mesh": {"x": 4}}):
        shown = planned.to_json()
        assert shown["totals"]["flops"] == pytest.approx(whole / 4, rel=0.01), preset["name"]
        assert not shown["totals"]["repeated_flops"]
        assert "repeated" not in [diagnostic["kind"] for diagnostic in shown["diagnostics"]]


@pytest.mark.parametrize(
    ("family", "name"),
    [
        ("gpt2", "fully_sharded_sequence"),
        ("llama", "fully_sharded_tensor"),
        ("mistral", "data_sequence"),
        ("qwen2", "fully_sharded"),
        ("qwen3", "data_tensor"),
        ("qwen3", "data"),
        ("phi3", "sequence"),
        ("phi3", "data_fully_sharded"),
    ],
)
@pytest.mark.sampled(3)
def test_presets_give_transformers_logits(family, name):
    presets = plan_of(CHECKPOINTS / family, mesh={"x": 4}).to_json()["model"]["presets"]
    preset = next(preset for preset in presets if preset["name"] == name)
    assert_logits(plan_of(CHECKPOINTS / family, mesh=preset["mesh"], shard=preset["shard"]), f"{family}-plain")


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("gpt2", 124e6),
        ("llama_8b", 8.03e9),
        ("llama_70b", 70.6e9),
        ("mistral_7b", 7.24e9),
        ("qwen2_7b", 7.62e9),
        ("qwen3_32b", 32.8e9),
        ("phi3_mini", 3.82e9),
        ("gpt_oss_20b", 20.9e9),
    ],
)
def test_an_example_has_its_published_size(name, parameters):
    program = program_of(**MODELS[name]["program"])
    assert sum(node.type.size for node in program.stored) == pytest.approx(parameters, rel=5e-3)


@pytest.mark.parametrize("name", ["gpt2", "llama_70b", "qwen2_7b"])
@pytest.mark.sampled(3)
def test_an_example_shrinks_to_the_same_placements(name):
    large = axiscope.plan({"program": {"example": name}}).to_json()
    small = axiscope.plan(
        MODELS[name] | {key: large["model"]["shrunken"][key] for key in ("program", "dims")}
    ).to_json()
    placements = [{name: tensor["placement"] for name, tensor in shown["tensors"].items()} for shown in (small, large)]
    assert placements[0] == placements[1]
    assert small["model"]["parameters"] < 25e6


@pytest.mark.parametrize("devices", [3, 14, 16])
@pytest.mark.parametrize("family", FAMILIES)
def test_shrinking_keeps_each_weights_divisibility(family, devices):
    request = {"program": {"config": {"model_type": family, "num_hidden_layers": 1}}, "mesh": {"tp": devices}}
    large = axiscope.plan(request | {"dims": {"batch": 33, "seq": 1000}}).to_json()
    small = axiscope.plan(request | {key: large["model"]["shrunken"][key] for key in ("program", "dims")}).to_json()
    for name in (*large["weights"], "logits"):
        if not name.endswith(("q_norm.weight", "k_norm.weight")):
            factors = [
                [math.gcd(size, devices) for size in shown["tensors"][name]["shape"]] for shown in (small, large)
            ]
            assert factors[0] == factors[1], name


def test_a_shrunken_model_runs_on_random_weights():
    config = config_of("mistral", hidden_size=4096, vocab_size=32000, sliding_window=500, dtype="bfloat16")
    request = {
        "program": {"config": config},
        "dims": {"seq": 1000},
        "mesh": {"tp": 2},
        "shard": {"*.q_proj.weight": "S[0]"},
    }
    shrunken = axiscope.plan(request).to_json()["model"]["shrunken"]
    assert shrunken["program"]["config"]["sliding_window"] == shrunken["dims"]["seq"] // 2
    assert "random weights" in shrunken["message"]
    planned = axiscope.plan(request | {key: shrunken[key] for key in ("program", "dims")})
    report = planned.check()
    assert report.to_json()["matches"]
    assert kinds(planned) == ["all_reduce"] * 2
    assert 0.5 < report.arrays["logits"].astype("float32").std() < 2
