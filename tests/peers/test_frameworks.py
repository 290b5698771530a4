"""JAX on eight CPU devices, DTensor on eight ranks of gloo, and transformers on four."""

import json
from collections import Counter
from typing import NamedTuple

import numpy as np
import pytest
from safetensors.numpy import save_file

import axiscope
from export.plans import LLAMA, REQUESTS, assert_padded, planned, preset, shares
from peers.cases import assert_close, predicted, write_case

FORMATS = ("jax", "dtensor")
PLAIN = ("mlp", "mlp_2d", "attention", "llama", "llama_2d", "odd_names")
# The table in docs/guides/export.md: what the plan, JAX and DTensor send.
OTHERS = {
    "llama_sequence": (
        {"reduce_scatter": 7, "all_gather": 7},
        {"all_reduce": 7, "all_gather": 8},
        {"reduce_scatter": 7, "all_gather": 7},
    ),
    "llama_fully_sharded": (
        {"all_gather": 23, "all_to_all": 1},
        {"all_gather": 24, "all_to_all": 1},
        {"all_gather": 24},
    ),
    "gpt2": (
        {"all_reduce": 7},
        {"all_reduce": 6, "collective_permute": 21, "all_gather": 1},
        {"all_reduce": 7, "all_gather": 9},
    ),
    "uneven": ({"all_reduce": 1}, {}, {"all_reduce": 1}),
    "twice": ({"all_reduce": 1}, {"all_reduce": 1}, {"all_reduce": 2}),
    "conflict": ({"all_gather": 1, "all_to_all": 1}, {"all_gather": 2}, {"all_gather": 2}),
}


class Outcome(NamedTuple):
    values: dict
    saved: dict
    collectives: dict


def run_all(drive, driver, root, plans, format, prepare=lambda folder, name, values: None):
    values = {name: write_case(root / name, plan, format) for name, plan in plans.items()}
    for name in plans:
        prepare(root / name, name, values[name])
    drive(driver, root)
    outcomes = {}
    for name in plans:
        saved = {key: array for path in (root / name).glob("saved*.npz") for key, array in np.load(path).items()}
        report = root / name / "collectives.json"
        outcomes[name] = Outcome(values[name], saved, json.loads(report.read_text()) if report.exists() else {})
    return outcomes


@pytest.fixture(scope="module")
def outcomes(drive, tmp_path_factory):
    plans = {name: planned(name) for name in REQUESTS}
    return {
        format: run_all(drive, driver, tmp_path_factory.mktemp(format), plans, format)
        for format, driver in zip(FORMATS, ("in_jax", "in_torch"), strict=True)
    }


def held(outcome, function, name):
    prefix = f"{function} {name} "
    return {int(key.removeprefix(prefix)): array for key, array in outcome.saved.items() if key.startswith(prefix)}


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", REQUESTS)
def test_whole_tensor_code_gives_the_unsharded_numbers(outcomes, case, format):
    outcome = outcomes[format][case]
    if format == "dtensor" and case == "stages":
        pytest.skip("DTensor does not move tensors between meshes, as the export says")
    if "refusal" in outcome.collectives:
        assert case == "shared_heads", outcome.collectives["refusal"]
        assert any("may refuse a view" in note for note in planned(case).export_file(format).notes)
    else:
        assert_close(outcome.saved["result"], outcome.values[planned(case).to_json()["outputs"][0]])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", REQUESTS)
def test_each_device_holds_the_plans_share_or_the_notes_say_otherwise(outcomes, case, format):
    plan, outcome = planned(case), outcomes[format][case]
    document, notes, is_exact = plan.to_json(), plan.export_file(format).notes, True
    for name in document["inputs"] + document["weights"]:
        expected, reordered = shares(plan, name, outcome.values[name], notes), held(outcome, "place_reordered", name)
        assert reordered.keys() == expected.keys()
        for device, array in held(outcome, "place", name).items():
            assert_padded(reordered[device], expected[device])
            is_exact &= np.array_equal(array, expected[device])
    assert is_exact != any("cannot express the cut" in note for note in notes)


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("case", PLAIN)
def test_plain_tensor_parallelism_uses_the_predicted_collectives(outcomes, case, format):
    assert outcomes[format][case].collectives == predicted(planned(case))


def test_reordered_shares_suit_code_that_works_on_one_device(outcomes):
    outcome = outcomes["dtensor"]["nine_heads"]
    assert_close(outcome.saved["local result"], outcome.values["y"])


@pytest.mark.parametrize("case", OTHERS)
def test_other_plans_differ_as_the_docs_say(outcomes, case):
    assert (predicted(planned(case)), *(outcomes[format][case].collectives for format in FORMATS)) == OTHERS[case]


MODELS = {
    "llama": (LLAMA, None),
    "tied": (LLAMA | {"tie_word_embeddings": True, "vocab_size": 101}, None),
    "biased": (LLAMA | {"attention_bias": True, "mlp_bias": True, "intermediate_size": 90}, None),
    "qwen3": (LLAMA | {"model_type": "qwen3", "head_dim": 16}, None),
    "mlp_only": (LLAMA | {"model_type": "mistral"}, {"*.up_proj.weight": "S[0]"}),
    "phi3_head_only": (LLAMA | {"model_type": "phi3", "pad_token_id": 0}, {"lm_head.weight": "S[0]"}),
}


@pytest.fixture(scope="module")
def models(drive, tmp_path_factory):
    plans = {
        name: axiscope.plan(preset(config, "tensor", 4, **({"shard": rules} if rules else {})))
        for name, (config, rules) in MODELS.items()
    }

    def save_checkpoint(folder, name, values):
        (folder / "config.json").write_text(json.dumps(MODELS[name][0]))
        save_file({key: values[key] for key in plans[name].to_json()["weights"]}, folder / "model.safetensors")

    return plans, run_all(
        drive, "in_transformers", tmp_path_factory.mktemp("models"), plans, "dtensor", save_checkpoint
    )


@pytest.mark.parametrize("case", MODELS)
def test_transformers_follows_the_tp_plan(models, case):
    plan, outcome = (table[case] for table in models)
    document = plan.to_json()
    assert_close(outcome.saved["result"], outcome.values["logits"])
    gathers_logits = Counter(all_gather=document["tensors"]["logits"]["placement"] != "R")
    assert outcome.collectives == predicted(plan) + gathers_logits
    for name in document["weights"]:
        for device, share in shares(plan, name, outcome.values[name]).items():
            np.testing.assert_array_equal(held(outcome, "place", name)[device], share, name)
