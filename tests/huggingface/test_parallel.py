"""`parallel`: a language model's degrees, as meshes and rules."""

import itertools
from collections import Counter

import numpy as np
import pytest

import axiscope
from axiscope.workloads.stages import balanced
from export.plans import GPT2, LLAMA, PHI3

LARGE = {"program": {"example": "llama_70b"}, "dims": {"seq": 8192}}
LAYOUTS = [
    {"dp": 3},
    {"dp": 2, "fsdp": 2},
    {"tp": 3, "sequence": True},
    {"cp": 3},
    {"cp": 2, "tp": 2, "sequence": True},
    {"cp": 2, "context": "all_to_all"},
    {"cp": 3, "tp": 2, "sequence": True, "context": "all_to_all"},
    {"pp": 2},
    {"pp": 2, "fsdp": 2, "cp": 2, "tp": 2, "sequence": True},
]
MODELS = {"llama": LLAMA, "tied": LLAMA | {"tie_word_embeddings": True}, "gpt2": GPT2, "phi3": PHI3}


def small(config, **fields):
    return axiscope.plan({"program": {"config": config}, "dtype": "float32", "dims": {"batch": 2, "seq": 13}, **fields})


@pytest.mark.parametrize("parallel", LAYOUTS, ids=str)
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.sampled(17)
def test_any_layout_gives_the_logits_of_one_device(model, parallel):
    ids = {"input_ids": np.arange(26).reshape(2, 13)}
    with small(MODELS[model]).build() as whole, small(MODELS[model], parallel=parallel).build() as split:
        np.testing.assert_allclose(split(ids)[0], whole(ids)[0], atol=2e-4)


def test_stages_run_as_mpi_ranks_and_each_has_its_own_tied_weight():
    planned = small(MODELS["tied"], parallel={"pp": 2}, engine="mpi")
    shown = planned.to_json()
    assert [move["tensor"] for move in shown["transfers"]] == [
        f"model.layers.{shown['parallel']['layers'][0] - 1}.output"
    ]
    assert [shown["tensors"][name]["mesh"] for name in ("model.embed_tokens.weight", "lm_head.weight")] == [0, 1]
    assert shown["model"]["parameters"] == small(MODELS["tied"]).to_json()["model"]["parameters"]
    assert planned.check().to_json()["matches"]


def test_the_mesh_and_rules_that_it_shows_give_the_same_plan():
    shown = small(LLAMA, parallel={"dp": 2, "cp": 2, "tp": 2}, shard={"logits": "S[0], ?, R"}).to_json()
    assert [rule["from_parallel"] for rule in shown["rules"]][-2:] == [True, False]
    mesh = [(axis["name"], axis["size"]) for axis in shown["meshes"][0]["axes"]]
    again = small(LLAMA, mesh=mesh, shard=[(rule["pattern"], rule["placement"]) for rule in shown["rules"]]).to_json()
    assert mesh == [("dp", 2), ("cp", 2), ("tp", 2)]
    assert (again["tensors"], again["totals"]) == (shown["tensors"], shown["totals"])


@pytest.mark.parametrize(
    "preset", small(LLAMA, mesh={"d": 4}).to_json()["model"]["presets"], ids=lambda each: each["name"]
)
@pytest.mark.sampled(3)
def test_a_preset_is_the_same_layout_as_its_degrees(preset):
    by_rules, by_degrees = (
        small(LLAMA, mesh=preset["mesh"], shard=preset["shard"]),
        small(LLAMA, parallel=preset["parallel"]),
    )
    assert by_rules.to_json()["totals"] == by_degrees.to_json()["totals"]


def test_every_degree_at_once_on_the_largest_mesh():
    parallel = {"pp": 8, "dp": 16, "fsdp": 16, "cp": 4, "tp": 8, "sequence": True}
    shown = axiscope.plan(LARGE | {"dims": {"batch": 256, "seq": 8192}, "parallel": parallel}).to_json()
    assert (len(shown["per_device"]), shown["nodes"], sum(shown["parallel"]["layers"])) == (65_536, 8192, 80)
    in_layers = Counter(
        (move["kind"], *move["mesh_axes"]) for move in shown["collectives"] if ".layers." in move["tensor"]
    )
    per_layer = {
        ("all_gather", "fsdp"): 7,
        ("all_gather", "cp"): 2,
        ("all_gather", "tp"): 2,
        ("reduce_scatter", "tp"): 2,
    }
    assert in_layers == {kind: 80 * count for kind, count in per_layer.items()}
    assert not shown["diagnostics"] and not shown["suggestions"] and not shown["totals"]["repeated_flops"]
    assert shown["totals"]["bubble"] == pytest.approx(7 / 8, abs=0.01)
    assert shown["totals"]["tokens_per_second"] == 256 * 8192 / shown["totals"]["seconds"]


def test_context_parallelism_balances_causal_work():
    config = LLAMA | {"num_hidden_layers": 1}
    shown = axiscope.plan({"program": {"config": config}, "dims": {"seq": 2**16}, "parallel": {"cp": 8}}).to_json()
    flops = [cost["flops"] for cost in shown["per_device"]]
    assert max(flops) < 1.02 * np.mean(flops)


def test_a_large_head_takes_the_place_of_layers():
    config = LLAMA | {"num_hidden_layers": 12, "vocab_size": 2**22}
    assert axiscope.plan({"program": {"config": config}, "parallel": {"pp": 3}}).to_json()["parallel"]["layers"][2] == 1


@pytest.mark.parametrize("seed", range(5))
def test_stages_are_as_alike_as_any(seed):
    *layers, before, after = np.random.default_rng(seed).uniform(0, 3, 10)

    def spread(counts):
        times = [part.sum() for part in np.split(np.array(layers), np.cumsum(counts)[:-1])]
        return np.std(np.add(times, [before, 0, after]))

    every = [counts for counts in itertools.product(range(1, 7), repeat=3) if sum(counts) == 8]
    assert tuple(balanced(layers, before, after, 3)) == min(every, key=spread)


def test_the_batch_follows_the_degrees_unless_it_is_given():
    request = {"program": {"config": LLAMA}, "parallel": {"dp": 2, "fsdp": 3}}
    assert axiscope.plan(request).to_json()["dims"]["batch"] == 6
    notes = axiscope.plan(request | {"dims": {"batch": 4}}).to_json()["diagnostics"]
    assert any("too small to split 6 ways" in note["message"] for note in notes)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"parallel": {"tp": 2}, "mesh": {"tp": 2}}, "`parallel` or `mesh`"),
        ({"parallel": {"tpp": 2}}, "no field `tpp`.*`tp`"),
        ({"parallel": {"tp": 0}}, "`parallel.tp`"),
        ({"parallel": {"tp": 2.5}}, "`parallel.tp`"),
        ({"parallel": "tp=2"}, "`parallel` must be a JSON object"),
        ({"parallel": {"dp": 2**16, "tp": 2}}, "at most 65,536 devices"),
        ({"parallel": {"pp": 50}}, "only 3 layers"),
        ({"parallel": {"dp": 2}, "program": {"example": "mlp"}}, "for a language model"),
        ({"mesh": {"d": 2}, "shard": {"input_ids": "S[1]/0"}}, "not a placement"),
        ({"mesh": {"d": 2}, "shard": {"input_ids": "R/4"}}, "not a placement"),
    ],
)
def test_a_bad_layout_names_its_fault(fields, message):
    with pytest.raises(axiscope.AxiscopeError, match=message):
        axiscope.plan({"program": {"config": LLAMA}} | fields)


def test_the_kernels_of_too_many_devices_are_refused_at_once():
    with pytest.raises(axiscope.AxiscopeError, match="at most 1,048,576 can be listed"):
        axiscope.plan({"program": {"config": LLAMA}, "parallel": {"dp": 65536}}).kernels()


def test_a_script_tells_of_lost_stripes_once_for_all_layers():
    planned = axiscope.plan({"program": {"config": LLAMA}, "dims": {"seq": 8}, "parallel": {"cp": 2}})
    (note,) = (note for note in planned.export_file("tvmscript").notes if "Read back" in note and ".scores`" in note)
    assert "`model.layers.*.self_attn.scores`" in note
