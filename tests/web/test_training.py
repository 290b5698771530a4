"""Training through the REST API and the command line."""

import json
from xml.etree import ElementTree

import pytest

import axiscope
from web.cases import MLP, MLP_REQUEST, training_request
from web.test_command_line import invoke, refusal, rows
from web.test_jobs import ended, submit

TRAINED_MLP = MLP_REQUEST | {"workload": "train"}


@pytest.fixture
def script(tmp_path):
    (tmp_path / "mlp.py").write_text(MLP)
    return tmp_path / "mlp.py"


def tight_request():
    """It needs a quarter more memory than there is."""
    request = training_request({"dp": 4})
    request["program"]["config"]["num_hidden_layers"], request["dims"]["seq"] = 1, 4
    peak = axiscope.plan(request).to_json()["totals"]["peak_bytes"]
    return request | {"hardware": {"base": "h100", "memory_bytes": int(0.8 * peak), "reserve_bytes": 0}}


def test_each_remedy_plans_to_the_figures_that_it_promises(client):
    request = tight_request()
    remedies = client.post("/api/v1/remedies", json=request).json["remedies"]
    assert len(remedies) > 1
    assert remedies == sorted(remedies, key=lambda remedy: remedy["seconds"])
    for remedy in remedies:
        changed = request | {"workload": remedy["workload"], "parallel": remedy["parallel"]}
        totals = client.post("/api/v1/plan", json=changed).json["totals"]
        assert (totals["fits"], totals["peak_bytes"], totals["seconds"]) == (
            True,
            remedy["peak_bytes"],
            remedy["seconds"],
        )
    assert client.post("/api/v1/remedies", json=changed).json == {"remedies": [], "message": "The plan fits as it is."}


@pytest.mark.parametrize("steps", [0, 1001, 2.5, "3"])
def test_steps_are_a_whole_number_within_the_limit(client, steps):
    response = client.post("/api/v1/jobs", json={"kind": "run", "request": TRAINED_MLP, "steps": steps})
    assert (response.status_code // 100, "steps" in response.text) == (4, True)


@pytest.mark.long
def test_a_run_takes_its_steps_and_charts_their_losses(client):
    url = submit(client, TRAINED_MLP, steps=3)
    report = ended(client, url)["result"]
    measured, reference = report["losses"]["measured"], report["losses"]["reference"]
    assert report["matches"]
    assert measured[0] > measured[1] > measured[2]
    assert measured[:2] == pytest.approx(reference, rel=1e-3)
    assert [trace["y"] for trace in client.get(f"{url}/charts/losses").json["data"]] == [reference, measured]
    forward = submit(client)
    ended(client, forward)
    assert client.get(f"{forward}/charts/losses").status_code == 409


def test_two_workloads_of_one_program_can_be_compared(client):
    before, after = training_request({"dp": 2}), training_request({"dp": 2}, lora={"rank": 2, "targets": ["q_proj"]})
    after["workload"]["recompute"] = "full"
    compared = client.post("/api/v1/compare", json={"before": before, "after": after}).json
    assert compared["notes"][0].startswith("The workloads differ.")


def test_the_report_describes_the_workload_and_the_size_of_one_repeat(client):
    request = training_request({"tp": 2}, microbatches=2, trainable=["*.0.mlp.*"])
    lines = client.post("/api/v1/exports/markdown", json=request).text.splitlines()
    assert {"| Microbatches | 2 |", "| What learns | 18,432 parameters, in `*.0.mlp.*` |"} <= set(lines)
    # Two devices each send half of 256 × 64 floats twice.
    assert any("| backward | 2 | `tp` | `P` to `R` | 64 KiB |" in line for line in lines)


@pytest.mark.parametrize("view", ["graph", "axes"])
def test_a_drawing_has_every_phase_or_that_of_the_tensor_named(script, view):
    def texts(*options):
        path = script.with_suffix(".svg")
        invoke("draw", script, "--workload", "train", "--view", view, "--output", path, *options)
        return {text.text for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")}

    phases = {"forward", "backward", "update"}
    assert texts() >= phases | {"up.grad_term", "up.exp_avg"}
    assert texts("--tensor", "up.exp_avg") & phases == {"update"}


def test_the_command_line_takes_a_workload_with_its_settings(script):
    options = "train,recompute=full,learning_rate=0.01,lora=2,targets=up+down"
    workload = json.loads(invoke("plan", script, "--workload", options, "--json").stdout)["workload"]
    assert (workload["recompute"], workload["learning_rate"]) == ("full", 0.01)
    assert workload["lora"] == {"rank": 2, "targets": ["up", "down"]}
    assert "recompute" in refusal("plan", script, "--workload", "train,recompute=most")
    assert "`train`" in refusal("run", script, "--steps", 2)


def test_the_command_line_runs_as_many_steps_as_it_is_told(script):
    report = json.loads(invoke("run", script, "--workload", "train", "--steps", 3, "--json").stdout)
    assert (report["matches"], len(report["losses"]["measured"])) == (True, 3)


def test_the_command_line_prints_the_remedies_of_a_step_that_does_not_fit(tmp_path):
    request = tight_request()
    (tmp_path / "request.json").write_text(json.dumps(request))
    printed = " ".join(rows(invoke("plan", tmp_path / "request.json"))).replace("`", "")
    messages = [remedy["message"].replace("`", "") for remedy in axiscope.plan(request).remedies()["remedies"]]
    assert messages
    assert [message for message in messages if message not in printed] == []
