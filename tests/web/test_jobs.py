"""Jobs, run by real workers. A worker is frozen with SIGSTOP wherever a job has to stay open."""

import io
import multiprocessing
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import onnxruntime
import pytest

from axiscope_web import worker
from web.cases import (
    BERT,
    BERT_RULES,
    BROKEN,
    MLP_REQUEST,
    ORDERED_REQUEST,
    mlp_inputs,
    mlp_output,
    npz_bytes,
    problem,
    upload,
)
from web.servers import wait_for


def submit(client, request=MLP_REQUEST, **more):
    response = client.post("/api/v1/jobs", json={"kind": "run", "request": request, **more})
    assert response.status_code == 202, response.json
    assert response.location == f"/api/v1/jobs/{response.json['id']}"
    return response.location


def ended(client, url):
    wait_for(lambda: client.get(url).json["state"] not in ("queued", "running"))
    return client.get(url).json


def outputs(client, url):
    with client.get(f"{url}/outputs") as response:
        return dict(np.load(io.BytesIO(response.data)))


def workers():
    return [child for child in multiprocessing.active_children() if child.name == "axiscope-worker"]


def stuck_job(client):
    """A running job that will not end by itself, and its worker."""
    assert ended(client, submit(client, {"program": {"source": BROKEN}}))["state"] == "failed"
    (process,) = workers()
    os.kill(process.pid, signal.SIGSTOP)
    url = submit(client)
    wait_for(lambda: client.get(url).json["state"] == "running")
    return url, process


def test_a_run_gives_numpy_s_numbers(client):
    inputs = mlp_inputs()
    url = submit(client, ORDERED_REQUEST, inputs=upload(client, npz_bytes(**inputs)))
    job = ended(client, url)
    assert (job["state"], job["progress"], job["error"]) == ("done", 1, None)
    assert (job["result"]["matches"], job["result"]["devices"], job["result"]["generated_inputs"]) == (True, 8, [])
    np.testing.assert_allclose(outputs(client, url)["y"], mlp_output(**inputs), rtol=1e-4, atol=1e-4)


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


def test_progress_is_reported_in_order(tmp_path, data_directory):
    seen = []
    runner = worker.Worker()
    task = worker.Task(MLP_REQUEST, None, tmp_path / "out.npz")
    report = runner.run(task, lambda fraction, stage: seen.append((fraction, stage)), threading.Event(), 60)
    runner.close()
    fractions = [fraction for fraction, _ in seen]
    assert fractions == sorted(fractions)
    assert 0 <= fractions[0] < fractions[-1] <= 1
    assert len({stage for _, stage in seen}) > 2
    assert sorted(report["generated_inputs"]) == ["down", "up", "x"]


def test_refusals_fail_the_job_with_their_cause(client):
    def error(request=MLP_REQUEST, **more):
        url = submit(client, request, **more)
        job = ended(client, url)
        assert (job["state"], job["result"]) == ("failed", None)
        assert "failed" in problem(client.get(f"{url}/outputs"), 409)
        return job["error"]

    assert error({"program": {"source": BROKEN}}).startswith("line 3, column 24: ")
    assert "not an .npz file" in error(inputs=upload(client, b"x,y\n1,2\n"))
    assert "`x`" in error(inputs=upload(client, npz_bytes(x=np.ones((3, 3), np.float32))))


def test_unknown_jobs_and_inputs(client):
    assert problem(client.get("/api/v1/jobs/nothing"), 404)
    assert problem(client.delete("/api/v1/jobs/nothing"), 404)
    assert problem(client.get("/api/v1/jobs/nothing/outputs"), 404)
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
    assert ended(client, submit(client))["state"] == "done"
    (process,) = workers()
    process.kill()
    process.join()
    assert ended(client, submit(client))["state"] == "done"


def test_cancelling(client):
    running, process = stuck_job(client)
    queued, kept = submit(client), submit(client)
    assert client.get(queued).json["state"] == "queued"
    assert [client.delete(url).json["state"] for url in (queued, running)] == ["cancelled"] * 2
    assert ended(client, kept)["state"] == "done"
    assert process.exitcode == -signal.SIGKILL
    assert [client.delete(url).json["state"] for url in (queued, running, kept)] == ["cancelled", "cancelled", "done"]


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


def test_a_worker_is_reused_and_then_replaced(client, monkeypatch):
    monkeypatch.setattr(worker, "TASKS_PER_PROCESS", 3)
    alive = []
    for _ in range(4):
        assert ended(client, submit(client))["state"] == "done"
        alive.append([process.pid for process in workers()])
    assert alive[0] == alive[1] != alive[3]
    assert [len(pids) for pids in alive] == [1, 1, 0, 1]


def test_only_the_latest_jobs_are_kept(open_client, data_directory):
    client = open_client(kept_jobs=2)
    urls = []
    for _ in range(3):
        urls.append(submit(client))
        assert ended(client, urls[-1])["state"] == "done"
    assert [client.get(url).status_code for url in urls] == [404, 200, 200]
    assert len(list((data_directory / "outputs").iterdir())) == 2


WEB_PROCESS = f"""
import sys, time
from axiscope_web import server
from axiscope_web.settings import Settings

client = server.create_app(server.Service(Settings())).test_client()
request = {MLP_REQUEST!r}
for route in ("/", "/api/v1/devices", "/api/v1/examples", "/api/v1/openapi.json"):
    assert client.get(route).status_code == 200
for route, body in (("plan", request), ("passes", request), ("explain", dict(request=request, tensor="y"))):
    assert client.post("/api/v1/" + route, json=body).status_code == 200
job = client.post("/api/v1/jobs", json=dict(kind="run", request=request)).location
while client.get(job).json["state"] in ("queued", "running"):
    time.sleep(0.05)
print(client.get(job + "/outputs").status_code, "llvmlite" in sys.modules)
"""


def test_the_web_process_never_imports_llvm(data_directory):
    result = subprocess.run([sys.executable, "-c", WEB_PROCESS], capture_output=True, text=True, timeout=60)
    assert result.stdout == "200 False\n", result.stderr
