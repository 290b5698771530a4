"""A short, seeded run of `random_calls`."""

import fcntl

import huggingface_hub.constants
import pytest

from axiscope_web.workers import listings, tasks
from web.workers import WorkerInProcess


@pytest.mark.long
def test_no_call_gets_a_server_error(open_client, data_directory, monkeypatch):
    import schemathesis  # here, so that only one of pytest's processes waits for it

    from web.random_calls import call_every_route

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(listings, "Worker", WorkerInProcess)
    monkeypatch.setattr(tasks, "attached_devices", lambda: {"devices": [], "unavailable": []})
    app = open_client().application
    with (data_directory / "jobs.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # jobs stay queued
        schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", app)
        statuses = call_every_route(schema, seed=1, count=5)
        app.extensions["axiscope"].close()
    assert min(statuses[status] for status in (200, 404, 422)) > 5, statuses
