"""Many clients plan, share and run on a server whose workers are killed at random. It needs Linux.

    .venv/bin/python benchmarks/load.py [--clients 32] [--seconds 120] [--seed 0]

The server is this script's own, on loopback with a new data folder. The exit status is 1 if a link was lost, an answer
was wrong, a 5xx was anything but a 503 with a reason and `Retry-After`, or memory grew.
"""

import argparse
import contextlib
import http.client
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from axiscope_web.workers.memory import family, held_bytes

TOKEN = os.urandom(16).hex()
PAUSE_SECONDS = 0.5  # between one client's actions, on average
KILL_SECONDS = 4  # between kills, on average
ALLOWED_GROWTH = 1.1, 16 << 20  # a factor, and bytes besides

SCRIPT = """\
@R.function
def main(x: R.Tensor(("n", 64), "float32"), up: R.Tensor((64, 256), "float32"), down: R.Tensor((256, 64), "float32")):
    y = R.matmul(R.nn.relu(R.matmul(x, up)), down)
    return y
"""


class Server:
    def __init__(self, folder):
        settings = {name: value for name, value in os.environ.items() if not name.startswith("AXISCOPE_")}
        settings |= {"AXISCOPE_DATA_DIR": str(folder / "data"), "AXISCOPE_TOKEN": TOKEN, "TMPDIR": str(folder)}
        settings["AXISCOPE_MAX_REQUESTS_PER_MINUTE"] = "1000000"  # all the clients have one address
        command = [sys.executable, "-m", "axiscope_cli", "serve", "--port", "0"]
        with (folder / "log").open("a") as log:
            self.process = subprocess.Popen(
                command, env=settings, stdout=subprocess.PIPE, stderr=log, start_new_session=True
            )
        self.port = int(self.process.stdout.readline().rpartition(b":")[2])
        self.call("GET", "/healthz")
        self.web_process = family(self.process.pid)[1]

    def call(self, method, path, body=None, content_type="application/json"):
        """The response, and its JSON."""
        body = json.dumps(body) if isinstance(body, dict) else body
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, {"Authorization": f"Bearer {TOKEN}", "Content-Type": content_type})
            response = connection.getresponse()
            return response, json.load(response)

    def workers(self):
        """The living planners and job workers."""
        found = []
        for pid in family(self.web_process)[1:]:
            with contextlib.suppress(OSError):
                if Path(f"/proc/{pid}/cmdline").read_bytes():
                    found.append(pid)
        return found

    def close(self):
        """As `kill -9` would."""
        os.killpg(self.process.pid, signal.SIGKILL)
        self.process.communicate()


class Load:
    """What the clients saw. They only append, which needs no lock."""

    def __init__(self, server, seconds):
        self.server, self.deadline = server, time.monotonic() + seconds
        self.latencies, self.statuses = defaultdict(list), defaultdict(list)
        self.links, self.jobs, self.endings, self.faults = [], [], [], []

    def ask(self, action, method, path, *body):
        """The answer, or None for a refusal."""
        started = time.monotonic()
        try:
            response, answer = self.server.call(method, f"/api/v1{path}", *body)
        except (OSError, http.client.HTTPException, ValueError) as error:
            self.faults.append(f"{action}: {error!r}")
            return None
        self.statuses[action].append(response.status)
        if response.status < 300:
            self.latencies[action].append(time.monotonic() - started)
            return answer
        if not (response.status == 503 and response.getheader("Retry-After") and answer.get("detail")):
            self.faults.append(f"{action}: {response.status} {answer.get('detail')}")
        return None

    def client(self, seed):
        chance, job = random.Random(seed), None
        while time.monotonic() < self.deadline:
            time.sleep(chance.uniform(0, 2 * PAUSE_SECONDS))
            (action,) = chance.choices(
                [self.plan_script, self.plan_model, self.share, self.open, None], [8, 1, 3, 3, 5]
            )
            if action:
                action(chance)
            else:
                job = self.poll(job) if job else self.run(chance)

    def plan_script(self, chance):
        request = script_request(chance.randint(1, 4096), devices := chance.choice([2, 4, 8]))
        if plan := self.ask("plan a script", "POST", "/plan", request):
            all_reduce = 2 * request["dims"]["n"] * 64 * 4 * (devices - 1) // devices
            if plan["totals"]["sent_bytes"] != all_reduce:
                self.faults.append("plan a script: the answer is another request's")

    def plan_model(self, chance):
        request = {"program": {"example": "gpt2"}, "dims": {"batch": chance.randint(1, 64)}}
        self.ask("plan GPT-2", "POST", "/plan", request)

    def share(self, chance):
        request = script_request(chance.randint(1, 4096), 2)
        if chance.random() < 0.3:
            part = f'Content-Disposition: form-data; name="file"; filename="a.py"\r\n\r\n# {chance.random()}\n{SCRIPT}'
            body = f"--edge\r\n{part}\r\n--edge--", "multipart/form-data; boundary=edge"
            if upload := self.ask("upload", "POST", "/uploads", *body):
                request["program"] = {"upload": upload["id"]}
        document = {"request": request, "view": {"title": str(chance.random())}}
        if link := self.ask("share", "POST", "/links", document):
            self.links.append((link["id"], document))

    def open(self, chance):
        if self.links:
            link_id, document = chance.choice(self.links)
            if self.ask("open a link", "GET", f"/links/{link_id}") != document:
                self.faults.append("open a link: it is not what was shared")

    def run(self, chance):
        body = {"kind": "run", "request": script_request(chance.choice([8, 16, 32]), chance.choice([2, 4]))}
        if job := self.ask("submit a run", "POST", "/jobs", body):
            self.jobs.append(job["id"])
        return job

    def poll(self, job):
        """The job, while it is open."""
        job = self.ask("poll a job", "GET", f"/jobs/{job['id']}")
        if job is None or job["state"] in ("queued", "running"):
            return job
        self.endings.append(job["state"])
        if not (job["result"]["matches"] if job["state"] == "done" else "killed" in job["error"]):
            self.faults.append(f"a run: {job['error'] or 'it does not match the reference'}")
        return None


def script_request(rows, devices):
    return {"program": {"source": SCRIPT}, "dims": {"n": rows}, "mesh": {"tp": devices}, "shard": {"up": "S[1]"}}


def kill_and_weigh(load, chance):
    """Until the deadline. Returns the count of kills, and samples of the web process's and largest worker's bytes."""
    server, kills, samples = load.server, 0, []
    while time.monotonic() < load.deadline:
        time.sleep(0.5)
        workers = server.workers()
        samples.append((held_bytes(server.web_process), max(map(held_bytes, workers), default=0)))
        if workers and chance.random() < 0.5 / KILL_SECONDS:
            with contextlib.suppress(ProcessLookupError):
                os.kill(chance.choice(workers), signal.SIGKILL)
                kills += 1
    return kills, samples


def check_after_restart(load, server):
    for link_id, document in load.links:
        if server.call("GET", f"/api/v1/links/{link_id}")[1] != document:
            load.faults.append("after the restart: a link is lost")
        elif "upload" in document["request"]["program"]:
            response, _ = server.call("POST", "/api/v1/plan", document["request"])
            if response.status != 200:
                load.faults.append("after the restart: a link's upload does not plan")
    for job_id in load.jobs:
        if server.call("GET", f"/api/v1/jobs/{job_id}")[1].get("state") in ("queued", "running"):
            load.faults.append("after the restart: a job is still open")


def print_latencies(load):
    print("| Action | Answered | 503 | Median, ms | 95%, ms | 99%, ms | Slowest, ms |\n|---|---|---|---|---|---|---|")
    for action, seconds in sorted(load.latencies.items()):
        seconds.sort()
        times = " | ".join(f"{1000 * seconds[int(share * (len(seconds) - 1))]:.0f}" for share in (0.5, 0.95, 0.99, 1))
        print(f"| {action} | {len(seconds)} | {load.statuses[action].count(503)} | {times} |")


def check_memory(load, samples):
    """The first quarter warms up, so the last is compared with the second."""
    factor, slack = ALLOWED_GROWTH
    for name, sizes in zip(("the web process", "the largest worker"), zip(*samples, strict=True), strict=True):
        quarters = [statistics.median(sizes[len(sizes) * n // 4 : len(sizes) * (n + 1) // 4]) for n in range(4)]
        print(f"Memory of {name}, by quarter: {', '.join(f'{size / 2**20:.0f}' for size in quarters)} MiB")
        if quarters[3] > quarters[1] * factor + slack:
            load.faults.append(f"the memory of {name} grew")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in {"--clients": 32, "--seconds": 120, "--seed": 0}.items():
        parser.add_argument(name, type=int, default=default)
    options = parser.parse_args()
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with contextlib.closing(Server(folder)) as server, ThreadPoolExecutor(options.clients) as pool:
            load = Load(server, options.seconds)
            clients = pool.map(load.client, [chance.random() for _ in range(options.clients)])
            kills, samples = kill_and_weigh(load, chance)
            list(clients)
            if server.web_process not in family(server.process.pid):
                load.faults.append("the web process died")
        with contextlib.closing(Server(folder)) as server:
            check_after_restart(load, server)
        for line in (folder / "log").read_text().splitlines():
            if not line.startswith("{") or json.loads(line)["level"] in ("error", "critical"):
                load.faults.append(f"in the log: {line}")
    print_latencies(load)
    print(f"\n{kills} workers were killed. Runs: {dict(Counter(load.endings))}. {len(load.links)} links were checked.")
    check_memory(load, samples)
    if not (kills and load.links and "done" in load.endings):
        load.faults.append("it was too short to kill a worker, store a link and finish a run")
    for fault, count in Counter(load.faults).most_common(20):
        print(f"FAULT, {count} times: {fault}")
    sys.exit(bool(load.faults))


if __name__ == "__main__":
    main()
