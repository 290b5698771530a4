"""Kernels and devices, listed by real workers."""

import json
import os
import signal
from concurrent.futures import ThreadPoolExecutor, as_completed

import pytest

import axiscope
from axiscope_web.workers import listings
from web.cases import BROKEN, MLP_REQUEST, problem
from web.workers import kill, workers


def test_kernels_are_the_python_api_s_and_are_remembered(client):
    listed = client.post("/api/v1/kernels", json=MLP_REQUEST).json
    assert listed == {"kernels": json.loads(json.dumps(axiscope.plan(MLP_REQUEST).kernels()))}
    (process,) = workers()
    kill(process.pid)
    assert client.post("/api/v1/kernels", json=MLP_REQUEST).json == listed
    assert workers() == []


@pytest.mark.long
def test_a_refusal_keeps_its_place_and_a_dead_worker_fails_one_listing(open_client, monkeypatch):
    monkeypatch.setattr(listings, "MAX_WAITING", 1)
    client = open_client()
    response = client.post("/api/v1/kernels", json={"program": {"source": BROKEN}})
    assert "missing" in problem(response, 422)
    assert (response.json["line"], response.json["column"]) == (3, 24)

    (process,) = workers()
    os.kill(process.pid, signal.SIGSTOP)
    with ThreadPoolExecutor(2) as threads:
        asked = [
            threads.submit(client.application.test_client().post, "/api/v1/kernels", json=MLP_REQUEST) for _ in "ab"
        ]
        answers = as_completed(asked)
        assert "waiting" in problem(next(answers).result(), 503)
        assert client.get("/api/v1/devices").status_code == 200
        process.kill()
        assert "killed" in problem(next(answers).result(), 503)
    assert client.post("/api/v1/kernels", json=MLP_REQUEST).status_code == 200


def test_the_time_limit(open_client):
    client = open_client(max_listing_seconds=0.01)
    limit = "0.01 (AXISCOPE_MAX_LISTING_SECONDS)"
    assert limit in problem(client.post("/api/v1/kernels", json=MLP_REQUEST), 422)
    assert limit in problem(client.get("/api/v1/devices"), 504)
    assert workers() == []


def test_devices_are_found_once_by_a_process_that_ends(client, monkeypatch):
    found = client.get("/api/v1/devices").json
    (cpu,) = [device for device in found["devices"] if device["target"] == "llvm"]
    assert cpu["architecture"] == os.uname().machine
    assert 1 <= cpu["cores"] <= os.cpu_count()
    assert cpu["memory_bytes"] > 1e8
    named = {each["target"].partition(":")[0] for each in found["devices"] + found["unavailable"]}
    assert named >= {"llvm", "cuda", "vulkan"}
    assert workers() == []
    monkeypatch.setattr(listings, "Worker", None)
    assert client.get("/api/v1/devices").json == found
