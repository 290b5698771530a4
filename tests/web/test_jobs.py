"""Jobs, run by real workers. A worker is frozen with SIGSTOP wherever a job has to stay open."""

import io
import os
import signal
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import axiscope
from axiscope_web.settings import Settings
from axiscope_web.workers import tasks
from web.cases import (
    BERT,
    BERT_RULES,
    BROKEN,
    MLP,
    MLP_REQUEST,
    ORDERED_REQUEST,
    mlp_inputs,
    mlp_output,
    npz_bytes,
    problem,
    upload,
)
from web.servers import wait_for
from web.workers import WorkerInProcess, kill, workers


def submit(client, request=MLP_REQUEST, kind="run", **more):
    response = client.post("/api/v1/jobs", json={"kind": kind, "request": request, **more})
    assert response.status_code == 202, response.json
    assert response.location == f"/api/v1/jobs/{response.json['id']}"
    return response.location


def ended(client, url):
    wait_for(lambda: client.get(url).json["state"] not in ("queued", "running"))
    return client.get(url).json


def outputs(client, url):
    with client.get(f"{url}/outputs") as response:
        return dict(np.load(io.BytesIO(response.data)))


def stuck_job(client):
    """A running job that will not end by itself, and its worker."""
    url = submit(client)
    (process,) = wait_for(workers)
    os.kill(process.pid, signal.SIGSTOP)  # long before it has finished its imports
    assert client.get(url).json["state"] == "running"
    return url, process


def test_a_run_gives_numpy_s_numbers_and_a_timeline(client):
    inputs = mlp_inputs()
    url = submit(client, ORDERED_REQUEST, inputs=upload(client, npz_bytes(**inputs)))
    job = ended(client, url)
    assert (job["state"], job["progress"], job["error"]) == ("done", 1, None)
    assert (job["result"]["matches"], job["result"]["devices"], job["result"]["generated_inputs"]) == (True, 8, [])
    np.testing.assert_allclose(outputs(client, url)["y"], mlp_output(**inputs), rtol=1e-4, atol=1e-4)
    check_timeline(client, url, set(range(8)))


def test_an_uploaded_model_gives_onnx_runtime_s_numbers(client):
    session = onnxruntime.InferenceSession(BERT)
    ids = np.arange(12).reshape(2, 6)
    known = {"input_ids": ids, "attention_mask": (ids < 10).astype(np.int64), "token_type_ids": ids % 2}
    inputs = {each.name: known[each.name] for each in session.get_inputs()}
    program = {"upload": upload(client, BERT.read_bytes())}
    request = {"program": program, "dims": {"batch": 2, "seq": 6}, "mesh": {"tp": 2}, "shard": BERT_RULES}
    url = submit(client, request, inputs=upload(client, npz_bytes(**inputs)))
    assert ended(client, url)["result"]["matches"]
    for got, expected in zip(outputs(client, url).values(), session.run(None, inputs), strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-4)


def check_timeline(client, url, devices):
    """It is fetched apart from its job."""
    summary = client.get(url).json["result"]["timeline"]
    assert summary.keys() == {"label", "event_count"}
    response = client.get(f"{url}/trace")
    assert response.headers["Content-Disposition"] == "attachment; filename=trace.json"
    assert sum(event["ph"] == "X" for event in response.json["traceEvents"]) == summary["event_count"]
    figure = client.get(f"{url}/timeline").json
    assert figure["layout"]["meta"]["summary"] == summary["label"]
    bars = [trace for trace in figure["data"] if trace["type"] == "bar"]
    assert {trace["name"]: set(trace["y"]) for trace in bars} == {
        "llvm kernels": devices,
        "collectives": devices,
    }
    assert sum(len(trace["x"]) for trace in bars) == summary["event_count"]


def test_a_kernel_s_implementations_are_timed(client):
    kernel = next(
        each for each in client.post("/api/v1/kernels", json=MLP_REQUEST).json["kernels"] if each["implementations"]
    )
    url = submit(client, kind="time", kernel=kernel["name"])
    job = ended(client, url)
    assert job["kind"] == "time"
    assert [timing["implementation"] for timing in job["result"]["timings"]] == kernel["implementations"]
    assert all(timing["seconds"] > 0 for timing in job["result"]["timings"])
    assert "kind is time" in problem(client.get(f"{url}/outputs"), 409)
    assert "nothing" in ended(client, submit(client, kind="time", kernel="nothing"))["error"]


def test_listings_do_not_wait_for_a_job_but_give_way_to_it(client, monkeypatch):
    priorities, usual = [], os.nice(0)
    monkeypatch.setattr(axiscope.Plan, "kernels", lambda plan: priorities.append(os.nice(0)) or ["a kernel"])
    monkeypatch.setattr(client.application.extensions["axiscope"].listings, "_worker", WorkerInProcess())
    client.post("/api/v1/kernels", json=ORDERED_REQUEST)
    url, _ = stuck_job(client)
    assert client.post("/api/v1/kernels", json=MLP_REQUEST).json["kernels"]
    assert client.get(url).json["state"] == "running"
    assert priorities == [usual, min(usual + tasks.NICENESS, 19)]
    assert os.nice(0) == usual


def test_progress_is_reported_in_order(tmp_path):
    seen = []
    limits = map(Settings().limit, ("max_job_memory_bytes", "max_run_operations"))
    task = tasks.Run(MLP_REQUEST, None, None, None, tmp_path / "out.npz", tmp_path / "timeline.json", *limits)
    report = task(lambda fraction, stage: seen.append((fraction, stage)))
    fractions = [fraction for fraction, _ in seen]
    assert fractions == sorted(fractions)
    assert 0 <= fractions[0] < fractions[-1] <= 1
    assert len({stage for _, stage in seen}) > 2
    assert sorted(report["generated_inputs"]) == ["down", "up", "x"]


@pytest.mark.long
def test_a_search_gives_a_plan_that_fits_or_fails_with_its_report(client):
    request = {"program": {"source": MLP}}
    whole = client.post("/api/v1/plan", json=request).json["totals"]["peak_bytes"]
    url = submit(client, request, "search", devices=4, memory_limit=whole * 0.75, time_limit=30)
    job = ended(client, url)
    assert (job["kind"], job["state"], job["result"]["finished"]) == ("search", "done", True)
    found = client.post("/api/v1/plan", json=job["result"]["request"]).json
    assert len(found["per_device"]) == 4
    assert found["totals"]["peak_bytes"] <= whole * 0.75
    assert client.get(f"{url}/charts/search").json["data"]
    assert "no tuning report" in problem(client.get(f"{url}/roofline"), 409)

    job = ended(client, submit(client, MLP_REQUEST, "search", memory_limit=10))
    assert (job["state"], job["error"]) == ("failed", job["result"]["refusal"])
    assert job["result"]["least_memory_bytes"] > 10


def test_refusals_fail_the_job_with_their_cause(client):
    def error(request=MLP_REQUEST, **more):
        url = submit(client, request, **more)
        job = ended(client, url)
        assert (job["state"], job["result"]) == ("failed", None)
        assert "failed" in problem(client.get(f"{url}/outputs"), 409)
        return job["error"]

    assert error({"program": {"source": BROKEN}}).startswith("line 3, column 24: ")
    assert "prompt" in error(prompt="Once upon a time")
    assert "not an .npz file" in error(inputs=upload(client, b"x,y\n1,2\n"))
    assert "`x`" in error(inputs=upload(client, npz_bytes(x=np.ones((3, 3), np.float32))))


def test_unknown_jobs_and_inputs(client):
    assert problem(client.get("/api/v1/jobs/nothing"), 404)
    assert problem(client.delete("/api/v1/jobs/nothing"), 404)
    for file in ("outputs", "timeline", "trace"):
        assert problem(client.get(f"/api/v1/jobs/nothing/{file}"), 404)
    response = client.post("/api/v1/jobs", json={"kind": "run", "request": MLP_REQUEST, "inputs": "0" * 64})
    assert "no upload" in problem(response, 422)


@pytest.mark.parametrize(("signal_", "cause"), [(signal.SIGKILL, "killed"), (signal.SIGSEGV, "Segmentation fault")])
def test_a_dead_worker_fails_one_job(client, signal_, cause):
    doomed, process = stuck_job(client)
    waiting = submit(client)
    os.kill(process.pid, signal_)
    if signal_ != signal.SIGKILL:  # the only signal that a frozen process takes
        os.kill(process.pid, signal.SIGCONT)
    job = ended(client, doomed)
    assert job["state"] == "failed"
    assert cause in job["error"]
    assert ended(client, waiting)["result"]["matches"]


def test_a_worker_killed_while_idle_fails_no_job(client):
    assert "missing" in ended(client, submit(client, {"program": {"source": BROKEN}}))["error"]
    (process,) = workers()
    kill(process.pid)
    assert ended(client, submit(client))["state"] == "done"


def test_cancelling(client):
    running, process = stuck_job(client)
    queued, kept = submit(client), submit(client)
    assert client.get(queued).json["state"] == "queued"
    assert [client.delete(url).json["state"] for url in (queued, running)] == ["cancelled"] * 2
    assert ended(client, kept)["state"] == "done"
    assert not process.is_running()
    assert [client.delete(url).json["state"] for url in (queued, running, kept)] == ["cancelled", "cancelled", "done"]


def test_servers_on_one_data_folder_take_turns(open_client):
    first, second = open_client(), open_client()
    running, _ = stuck_job(first)
    waiting = submit(second)
    wait_for(lambda: "another server" in second.get(waiting).json["stage"])
    assert (second.get(waiting).json["state"], len(workers())) == ("queued", 1)
    first.delete(running)
    wait_for(lambda: second.get(waiting).json["state"] == "running")


def test_the_time_limit(open_client):
    client = open_client(max_job_seconds=0.01)
    job = ended(client, submit(client))
    assert job["state"] == "failed"
    assert "time limit of 0.01 (AXISCOPE_MAX_JOB_SECONDS)" in job["error"]
    assert workers() == []


def test_a_full_queue_refuses_until_there_is_room(open_client):
    client = open_client(max_open_jobs=2)
    stuck_job(client)
    queued = submit(client)
    response = client.post("/api/v1/jobs", json={"kind": "run", "request": MLP_REQUEST})
    assert "AXISCOPE_MAX_OPEN_JOBS" in problem(response, 503)
    assert response.retry_after
    client.delete(queued)
    submit(client)


def test_neither_a_worker_nor_a_job_is_kept_for_ever(open_client, data_directory, monkeypatch):
    monkeypatch.setattr(tasks, "TASKS_PER_PROCESS", 3)
    client = open_client(kept_jobs=2)
    urls, alive = [], []
    for _ in range(3):
        urls.append(submit(client))
        assert ended(client, urls[-1])["state"] == "done"
        alive.append([process.pid for process in workers()])
    assert alive == [alive[0], alive[0], []] != [[]] * 3
    assert [client.get(url).status_code for url in urls] == [404, 200, 200]
    assert {path.name[:32] for path in (data_directory / "outputs").iterdir()} == {url[-32:] for url in urls[1:]}


WEB_PROCESS = f"""
import sys, time
from axiscope_web import server
from axiscope_web.settings import Settings

service = server.Service(Settings())
service.start()
client = server.create_app(service).test_client()
request = {MLP_REQUEST!r}
for route in ("/", "/api/v1/devices", "/api/v1/examples", "/api/v1/openapi.json"):
    assert client.get(route).status_code == 200
bodies = dict.fromkeys(["plan", "passes", "kernels", "charts/memory", "charts/traffic", "charts/roofline"], request)
bodies |= dict.fromkeys(["explain", "drawings/graph", "drawings/sharding"], dict(request=request, tensor="y"))
bodies["plan"] = request | dict(devices=dict(wide="cuda:0", y="vulkan"))
for route, body in bodies.items():
    assert client.post("/api/v1/" + route, json=body).status_code == 200
job = client.post("/api/v1/jobs", json=dict(kind="run", request=request)).location
while client.get(job).json["state"] in ("queued", "running"):
    time.sleep(0.05)
print({{client.get(job + file).status_code for file in ("/outputs", "/timeline", "/trace")}})
print([name for name in ("llvmlite", "wgpu", "pycuda", "mpi4py") if name in sys.modules])
"""


@pytest.mark.long
def test_the_web_process_never_imports_llvm_or_a_driver(data_directory):
    result = subprocess.run([sys.executable, "-c", WEB_PROCESS], capture_output=True, text=True, timeout=60)
    assert result.stdout == "{200}\n[]\n", result.stderr
