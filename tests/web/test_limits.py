"""Past a limit the refusal is quick and names it."""

import io
import json
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope_web.access import bodies, rates
from axiscope_web.settings import MEBIBYTE, Settings
from axiscope_web.workers import memory, tasks
from axiscope_web.workers.worker import Bounds, LimitError, Worker
from huggingface.cases import CHECKPOINTS
from huggingface.hubs import running_hub
from huggingface.test_repositories import onnx_files
from web.cases import BERT, LLAMA_REQUEST, MLP_REQUEST, problem
from web.servers import wait_for
from web.test_jobs import ended, submit


def test_the_limits_on_bodies_are_exact(open_client):
    body = json.dumps(MLP_REQUEST).encode()
    client = open_client(max_body_bytes=len(body), max_upload_bytes=4000)

    def upload(size):
        return client.post("/api/v1/uploads", data={"file": (io.BytesIO(bytes(size)), "file")})

    assert client.post("/api/v1/plan", data=body).status_code == 200
    assert "AXISCOPE_MAX_BODY_BYTES" in problem(client.post("/api/v1/plan", data=body + b" "), 413)
    assert upload(3000).status_code == 201
    assert "4,000 (AXISCOPE_MAX_UPLOAD_BYTES)" in problem(upload(4001), 413)


@pytest.mark.parametrize("value", [0, '"[{,\\'], ids=["numbers", "strings"])
def test_the_limit_on_values_is_exact_and_looks_past_strings(client, value):
    def post(count):
        body = {f"{key},": value for key in range(count)}
        return client.post("/api/v1/plan", json=body)

    assert "no field" in problem(post(bodies.MAX_VALUES), 422)
    assert "100,000 JSON values" in problem(post(bodies.MAX_VALUES + 1), 413)


def test_the_deepest_body_is_stored_and_read_back(client):
    def share(depth):
        view = '{"a":' * (depth - 1) + "1" + "}" * (depth - 1)
        return view, client.post("/api/v1/links", data=f'{{"request": {json.dumps(MLP_REQUEST)}, "view": {view}}}')

    view, link = share(bodies.MAX_NESTING)
    assert client.get(link.location).json["view"] == json.loads(view)
    assert f"nest {bodies.MAX_NESTING} deep" in problem(share(bodies.MAX_NESTING + 1)[1], 400)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(rates, "time", clock)
    return clock


def test_a_client_earns_its_requests_back(open_client, clock):
    client = open_client(max_requests_per_minute=3)

    def statuses(count):
        return [client.get("/").status_code for _ in range(count)]

    assert statuses(4) == [200, 200, 200, 429]
    clock.now = 5
    response = client.get("/")
    assert "3 (AXISCOPE_MAX_REQUESTS_PER_MINUTE)" in problem(response, 429)
    assert response.headers["Retry-After"] == "15"
    assert client.get("/healthz").status_code == 200
    clock.now = 20
    assert statuses(2) == [200, 429]
    clock.now = 1e6
    assert statuses(4) == [200, 200, 200, 429]


@pytest.mark.parametrize(
    ("proxies", "first", "second", "are_one_client"),
    [
        (0, "192.0.2.1", "192.0.2.2", True),
        (1, "192.0.2.1", "192.0.2.2", False),
        (1, "made-up, 192.0.2.1", "other, 192.0.2.1", True),
        (2, "192.0.2.1, 192.0.2.9", "192.0.2.2, 192.0.2.9", False),
        (1, "2001:db8::1", "2001:db8::2", True),
        (1, "::ffff:192.0.2.1", "::ffff:192.0.2.2", False),
    ],
)
def test_who_counts_as_one_client(open_client, clock, proxies, first, second, are_one_client):
    client = open_client(max_requests_per_minute=1, proxies=proxies, token="t")
    statuses = [client.get("/", headers={"X-Forwarded-For": address}).status_code for address in (first, second)]
    assert statuses == [200, 429 if are_one_client else 200]
    assert client.get("/", headers={"X-Forwarded-For": second, "Authorization": "Bearer t"}).status_code == 200


@pytest.mark.parametrize("loopback", [True, False])
def test_the_default_rate_binds_only_a_shared_server(open_client, monkeypatch, loopback):
    checked = []
    monkeypatch.setattr(rates.RateLimit, "check", lambda self: checked.append(self))
    open_client(loopback=loopback).get("/")
    assert bool(checked) != loopback


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Does a run's task here, as far as the point at which it would compile."""
    monkeypatch.setattr(axiscope.Plan, "check", lambda *_: 1 / 0)

    def run(request, inputs=None, **settings):
        limits = map(Settings(**settings).limit, ("max_job_memory_bytes", "max_run_operations"))
        with pytest.raises((AxiscopeError, ZeroDivisionError)) as outcome:
            tasks.Run(request, inputs, None, None, tmp_path, tmp_path, *limits)(lambda *progress: None)
        return getattr(outcome.value, "message", "admitted")

    return run


def test_a_run_is_refused_by_the_bytes_and_operations_of_all_its_devices(run):
    source = '@R.function\ndef main(x: R.Tensor((8, 8), "float32")):\n    y = R.matmul(x, x)\n    return y\n'
    request = {"program": {"source": source}, "mesh": {"dp": 3}}
    held, operations = 3 * 2 * 8 * 8 * 4, 3 * 2 * 8**3
    assert run(request, max_job_memory_bytes=held, max_run_operations=operations) == "admitted"
    assert "1,535 (AXISCOPE_MAX_JOB_MEMORY_BYTES)" in run(request, max_job_memory_bytes=held - 1)
    assert "3,071 (AXISCOPE_MAX_RUN_OPERATIONS)" in run(request, max_run_operations=operations - 1)
    assert "shrunken" in run(LLAMA_REQUEST, max_job_memory_bytes=1)


def test_inputs_are_refused_before_they_are_unpacked(run, tmp_path):
    np.savez_compressed(tmp_path / "inputs.npz", x=np.zeros(2 * MEBIBYTE, np.uint8))
    assert "unpack to 2 MiB" in run(MLP_REQUEST, tmp_path / "inputs.npz", max_job_memory_bytes=MEBIBYTE)


def test_a_job_is_stopped_at_its_memory_limit(open_client):
    client = open_client(max_job_memory_bytes=MEBIBYTE)  # its tensors would fit, and Python does not
    job = ended(client, submit(client))
    assert job["error"] == "The job was stopped at the memory limit of 1,048,576 (AXISCOPE_MAX_JOB_MEMORY_BYTES) bytes."


def hold_in_a_grandchild(on_progress):
    code = f"import mmap, sys; reserved = mmap.mmap(-1, 1 << 32); held = b'x' * {200 * MEBIBYTE}; sys.stdin.read()"
    with subprocess.Popen([sys.executable, "-S", "-c", code], stdin=subprocess.PIPE) as child:
        on_progress(child.pid, "")
        time.sleep(60)


@pytest.mark.long
def test_no_worker_downloads_past_the_limit_of_the_hub_s_cache(open_client, tmp_path, monkeypatch):
    files = {path.name: path.read_bytes() for path in (CHECKPOINTS / "gpt2").iterdir()}
    limit = len(files["config.json"]) + 2000
    (cache := tmp_path / "hub").mkdir()
    with running_hub(cache) as hub:
        hub.push("org/gpt2", files)
        hub.push("org/bert", {"model.onnx": BERT.read_bytes()})
        hub.push("org/external", onnx_files() | {"onnx/model.onnx_data": bytes(limit)})
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HOME", str(tmp_path))
        for name in ("HF_HUB_CACHE", "HF_HUB_OFFLINE"):
            monkeypatch.delenv(name, raising=False)
        client = open_client(real_planners=True, max_hub_disk_bytes=limit)
        named = f"{limit:,} (AXISCOPE_MAX_HUB_DISK_BYTES)"
        for route in ("plan", "kernels"):
            assert named in problem(client.post(f"/api/v1/{route}", json={"program": {"hub": "org/bert"}}), 422)
        request = {"program": {"hub": "org/gpt2"}, "dims": {"seq": 4}}
        assert client.post("/api/v1/plan", json=request).status_code == 200
        error = ended(client, submit(client, request))["error"]
        assert named in error and f"a file of {len(files['model.safetensors']):,} bytes" in error
        on_ranks = {"program": {"hub": "org/external"}, "mesh": {"tp": 2}, "engine": "mpi"}
        assert named in ended(client, submit(client, on_ranks))["error"]
        assert sum(path.lstat().st_size for path in cache.rglob("*") if path.is_file()) <= limit
        assert ended(roomy := open_client(), submit(roomy, request))["result"]["matches"]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_memory_is_what_a_worker_s_descendants_write_and_not_what_they_reserve():
    weights = []
    settings = Settings(max_job_memory_bytes=memory.held_bytes("self") + 100 * MEBIBYTE)
    worker = Worker("test", 1, Settings())
    worker.start(fork=True)
    bounds = Bounds("It", settings.limit("max_plan_seconds"), settings.limit("max_job_memory_bytes"))
    with pytest.raises(LimitError, match="memory limit"):
        worker.run(hold_in_a_grandchild, bounds, threading.Event(), lambda child, _: weights.append(child))
    wait_for(lambda: memory.held_bytes(*weights) == 0)

    before = memory.held_bytes("self")
    reserved = np.empty(1 << 30, np.uint8)
    reserved[: 50 * MEBIBYTE] = 1
    assert memory.held_bytes("self") - before == pytest.approx(50 * MEBIBYTE, rel=0.3)
