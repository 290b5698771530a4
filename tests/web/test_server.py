"""`axiscope serve` as real processes: starting, stopping, and being killed."""

import json
import os
import signal
import socket
import subprocess

import pytest

from web.cases import MLP_REQUEST, ORDERED_REQUEST
from web.servers import COMMAND, Server, wait_for

# Minutes of work in little memory.
ENDLESS = "\n".join(
    [
        '@R.function\ndef main(x0: R.Tensor((2048, 2048), "float32"), w: R.Tensor((2048, 2048), "float32")):',
        *(f"    x{step + 1} = R.matmul(x{step}, w)" for step in range(1000)),
        "    return x1000",
    ]
)


def submit(server, request):
    status, job = server.call("POST", "/api/v1/jobs", {"kind": "run", "request": request})
    assert status == 202
    return f"/api/v1/jobs/{job['id']}"


def start_endless_job(server):
    url = submit(server, {"program": {"source": ENDLESS}})
    wait_for(lambda: server.call("GET", url)[1]["progress"] > 0)
    return url


def living_processes(server):
    """The parent of each process in the server's group."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid=,pgid=,stat="], capture_output=True, text=True, check=True)
    rows = [line.split() for line in listing.stdout.splitlines()]
    return {
        int(pid): int(parent)
        for pid, parent, group, state in rows
        if int(group) == server.process.pid and state[0] != "Z"
    }


def test_what_was_acknowledged_survives_kill_9(data_directory):
    document = {"request": ORDERED_REQUEST, "view": {"tab": "axes"}}
    with Server(data_directory) as server:
        done = submit(server, MLP_REQUEST)
        wait_for(lambda: server.call("GET", done)[1]["state"] == "done")
        running, queued = start_endless_job(server), submit(server, MLP_REQUEST)
        _, link = server.call("POST", "/api/v1/links", document)
        server.kill()
    with Server(data_directory) as server:
        assert json.dumps(server.call("GET", f"/api/v1/links/{link['id']}")[1]) == json.dumps(document)
        assert server.call("GET", done)[1]["result"]["matches"]
        for url in (running, queued):
            _, job = server.call("GET", url)
            assert (job["state"], job["error"]) == ("failed", "The server stopped before this job finished.")


def test_ctrl_c_during_a_job_leaves_no_process(data_directory, capfd):
    with Server(data_directory) as server:
        start_endless_job(server)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(15) == 0
        wait_for(lambda: not living_processes(server), seconds=10)
    assert "Traceback" not in capfd.readouterr().err


def test_a_killed_web_process_takes_its_worker_along_and_is_replaced(data_directory):
    with Server(data_directory) as server:
        lost = start_endless_job(server)
        before = living_processes(server)
        (web_process,) = [pid for pid, parent in before.items() if parent == server.process.pid]
        os.kill(web_process, signal.SIGKILL)
        wait_for(lambda: before.keys() & living_processes(server) == {server.process.pid}, seconds=10)
        assert server.call("GET", lost)[1]["state"] == "failed"
        url = submit(server, MLP_REQUEST)
        wait_for(lambda: server.call("GET", url)[1]["state"] == "done")


def descendants(pid):
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    rows = [tuple(map(int, line.split())) for line in listing.stdout.splitlines()]
    generations = [[pid]]
    while generations[-1]:
        generations.append([child for child, parent in rows if parent in generations[-1]])
    return generations[1:]


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def test_an_mpi_job_runs_on_ranks_and_cancelling_one_leaves_none(data_directory):
    with Server(data_directory) as server:
        done = submit(server, MLP_REQUEST | {"engine": "mpi"})
        wait_for(lambda: server.call("GET", done)[1]["state"] not in ("queued", "running"))
        _, job = server.call("GET", done)
        assert job["error"] is None
        assert [job["result"][key] for key in ("matches", "engine", "processes")] == [True, "mpi", 2]

        request = {"program": {"source": ENDLESS}, "mesh": {"dp": 2}, "shard": {"x0": "S[0]"}, "engine": "mpi"}
        url = submit(server, request)
        wait_for(lambda: server.call("GET", url)[1]["stage"].startswith("Running"))
        _, _, ranks, *_ = descendants(server.process.pid)  # below the web process and the worker
        assert len(ranks) == 2
        assert server.call("DELETE", url)[1]["state"] == "cancelled"
        wait_for(lambda: not any(map(is_alive, ranks)), seconds=10)


def test_a_client_that_sends_too_much_gets_the_reason(data_directory):
    with Server(data_directory, AXISCOPE_MAX_BODY_BYTES="1000") as server:
        status, problem = server.call("POST", "/api/v1/plan", {"program": {"source": "#" * 20_000_000}})
    assert status == 413
    assert "AXISCOPE_MAX_BODY_BYTES" in problem["detail"]


def test_the_default_address_is_loopback(server):
    assert server.startswith("http://127.0.0.1:")


def refusal(*arguments):
    result = subprocess.run([*COMMAND, "serve", *arguments], capture_output=True, text=True, timeout=30)
    assert (result.returncode, result.stdout) == (1, "")
    assert "Traceback" not in result.stderr
    return result.stderr


def test_a_port_in_use_is_refused(data_directory):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "already in use" in refusal("--port", str(taken.getsockname()[1]))


@pytest.mark.parametrize("value", ["ten", "0"])
def test_a_bad_setting_is_named(data_directory, monkeypatch, value):
    monkeypatch.setenv("AXISCOPE_MAX_JOB_SECONDS", value)
    assert f"AXISCOPE_MAX_JOB_SECONDS is '{value}'" in refusal("--port", "0")
