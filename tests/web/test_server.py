"""`axiscope serve` as real processes: starting, stopping, and being killed."""

import contextlib
import http.client
import json
import os
import signal
import socket
import subprocess
import urllib.error
from concurrent.futures import ThreadPoolExecutor

import pytest

from web.cases import MLP, MLP_REQUEST, ORDERED_REQUEST
from web.servers import COMMAND, WITHOUT_PROXY, Server, descendants, wait_for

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


def is_alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout.strip()
    return state != "" and not state.startswith("Z")


def share_until_killed(server, client, links):
    """Upload a script and link to it, over and over, and note each link that is acknowledged."""
    with contextlib.suppress(OSError, http.client.HTTPException, json.JSONDecodeError):
        while True:
            script = f"# {client} {len(links)}\n{MLP}".encode()
            program = {"upload": server.upload(script)[1]["id"]}
            document = {"request": ORDERED_REQUEST | {"program": program}, "view": {"tab": "axes"}}
            links[server.call("POST", "/api/v1/links", document)[1]["id"]] = document, script


def test_what_was_acknowledged_survives_kill_9(data_directory):
    links = {}
    with ThreadPoolExecutor(4) as pool, Server(data_directory) as server:
        done = submit(server, MLP_REQUEST)
        wait_for(lambda: server.call("GET", done)[1]["state"] == "done")
        running, queued = start_endless_job(server), submit(server, MLP_REQUEST)
        for client in range(4):
            pool.submit(share_until_killed, server, client, links)
        wait_for(lambda: len(links) >= 12)
        server.kill()
    (data_directory / "uploads" / "partial-0").mkdir()
    (data_directory / "uploads" / "partial-0" / "file").write_text("cut off")
    with Server(data_directory, AXISCOPE_MAX_CACHE_DISK_BYTES="1") as server:
        for link_id, (document, script) in links.items():
            assert json.dumps(server.call("GET", f"/api/v1/links/{link_id}")[1]) == json.dumps(document)
            assert (data_directory / "uploads" / document["request"]["program"]["upload"]).read_bytes() == script
        assert server.call("GET", done)[1]["result"]["matches"]
        for url in (running, queued):
            _, job = server.call("GET", url)
            assert (job["state"], job["error"]) == ("failed", "The server stopped before this job finished.")
        assert list(data_directory.glob("uploads/partial-*")) == []
        wait_for(lambda: not [*data_directory.glob("kernels/*"), *data_directory.glob("outputs/*")], seconds=10)


def connect(server):
    return socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30)


def refuses_connections(server):
    try:
        connect(server).close()
    except ConnectionError:
        return True
    return False


def test_sigterm_finishes_the_request_in_flight_and_leaves_no_process(data_directory, open_client):
    body = json.dumps({"request": MLP_REQUEST}).encode()
    head = (
        "POST /api/v1/links HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nExpect: 100-continue\r\n"
    )
    with Server(data_directory) as server:
        job = start_endless_job(server)
        processes = [pid for generation in descendants(server.process.pid) for pid in generation]
        with connect(server) as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n".encode())
            assert connection.recv(1000).startswith(b"HTTP/1.1 100")
            server.process.terminate()
            wait_for(lambda: refuses_connections(server), seconds=10)
            connection.sendall(body)
            with http.client.HTTPResponse(connection) as response:
                response.begin()
                link = json.load(response)
        assert server.process.wait(15) == 0
        wait_for(lambda: not any(map(is_alive, processes)), seconds=10)
    client = open_client()
    assert client.get(f"/api/v1/links/{link['id']}").json["request"] == MLP_REQUEST
    assert client.get(job).json["error"] == "The server stopped before this job finished."


def test_the_token_is_printed_and_the_log_is_json_without_secrets(data_directory, tmp_path):
    with (tmp_path / "log").open("w") as log, Server(data_directory, host="0.0.0.0", log=log) as server:
        label, token = server.process.stdout.readline().split()
        assert label == "Token:"
        document = {"request": MLP_REQUEST}
        assert server.call("POST", "/api/v1/links", document)[0] == 401
        _, link = server.call("POST", "/api/v1/links", document, Authorization=f"Bearer {token}")
        assert server.call("GET", f"/api/v1/links/{link['id']}")[0] == 200
        with connect(server) as connection:  # the colon is missing, so gunicorn logs the header
            connection.sendall(f'GET / HTTP/1.1\r\nAuthorization Bearer {token} "é\x1b\r\n\r\n'.encode())
            assert connection.recv(1000).startswith(b"HTTP/1.1 400")
    text = (tmp_path / "log").read_text()
    lines = [json.loads(line) for line in text.splitlines()]
    assert [(line["route"], line["status"]) for line in lines if "route" in line] == [
        ("/api/v1/links", 401),
        ("/api/v1/links", 201),
        ("/api/v1/links/<link_id>", 200),
    ]
    assert [line["level"] for line in lines if "[token]" in line["message"]] == ["warning"]
    assert (lines[0]["message"], lines[-1]["message"]) == ("Listening", "Stopped")
    assert token not in text
    assert link["id"] not in text


@pytest.mark.long
def test_ctrl_c_during_a_job_leaves_no_process(data_directory, capfd):
    with Server(data_directory) as server:
        start_endless_job(server)
        os.killpg(server.process.pid, signal.SIGINT)
        assert server.process.wait(15) == 0
        wait_for(lambda: not living_processes(server), seconds=10)
    assert "Traceback" not in capfd.readouterr().err


@pytest.mark.long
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


@pytest.mark.long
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


def test_a_client_that_sends_too_much_gets_the_reason(server):
    with pytest.raises(urllib.error.HTTPError) as refused:
        WITHOUT_PROXY.open(f"{server}/api/v1/plan", bytes(20_000_000), timeout=60)
    assert refused.value.status == 413
    assert "AXISCOPE_MAX_BODY_BYTES" in json.load(refused.value)["detail"]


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


def test_a_bad_setting_is_named(data_directory, monkeypatch):
    monkeypatch.setenv("AXISCOPE_MAX_JOB_SECONDS", "ten")
    assert "AXISCOPE_MAX_JOB_SECONDS is 'ten'" in refusal("--port", "0")
