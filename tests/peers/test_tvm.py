"""TVM parses the exported scripts, computes the same numbers from them, and propagates to the same placements."""

import json

import numpy as np
import pytest

import axiscope
from export.plans import BERT, REQUESTS, planned
from op_cases import CASES
from peers.cases import assert_close, values_of
from programs import plan, plan_graph, script, single_op
from random_placements import random_plan

RUN = ("mlp_2d", "attention", "llama", "gpt2", "nine_heads", "stages", "bert")
OPAQUE = 'y = R.call_packed("mine", x, 3, ty_args=R.Tensor((4,), "float32"))\nreturn y'
PROPAGATED = ("mlp", "mlp_2d", "attention")


@pytest.fixture(scope="module")
def plans():
    # TVM refuses a float16 literal that overflows.
    cases = [case for case in CASES if (case.attributes.get("dtype"), case.op) != ("float16", "full")]
    return (
        {name: planned(name) for name in REQUESTS}
        | {"bert": axiscope.plan(BERT), "opaque": plan(script(OPAQUE, x=(4,)), 2, {"x": "S[0]"})}
        | {f"op{number}": plan_graph(single_op(case)[0]) for number, case in enumerate(cases)}
        | {f"random{seed}": random_plan(seed)[0] for seed in range(100)}
    )


@pytest.fixture(scope="module")
def folder(plans, drive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tvm")
    for name in plans:
        (folder / f"{name}.relax").write_text(plans[name].export("tvmscript"), encoding="utf-8")
    for name in RUN:
        document, values = plans[name].to_json(), values_of(plans[name])
        np.savez(folder / f"{name}.npz", *(values[name] for name in document["inputs"] + document["weights"]))
    for name in PROPAGATED:
        (folder / f"{name}.propagate").touch()
    drive("in_tvm", folder)
    return folder


def outcome(folder, name):
    return json.loads((folder / f"{name}.json").read_text())


def test_every_script_parses(plans, folder):
    assert {name: error for name in plans if (error := outcome(folder, name).get("error"))} == {}


@pytest.mark.parametrize("name", RUN)
def test_compiled_without_its_annotations_it_gives_the_reference(plans, folder, name):
    assert_close(np.load(folder / f"{name}.npy"), values_of(plans[name])[plans[name].to_json()["outputs"][0]])


@pytest.mark.parametrize("name", PROPAGATED)
def test_propagation_places_the_parameters_as_ours_does(plans, folder, name):
    document, theirs = plans[name].to_json(), outcome(folder, name)["placements"]
    for parameter in document["inputs"] + document["weights"]:
        assert theirs[parameter] == document["tensors"][parameter]["placement"]
