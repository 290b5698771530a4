"""Start, call and stop a real `axiscope serve`."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request

COMMAND = [sys.executable, "-m", "axiscope_web"]
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


class Server:
    """A server on a loopback port (a free one by default), in a process group of its own."""

    def __init__(self, data_directory, port=0, **variables):
        self.process = subprocess.Popen(
            [*COMMAND, "serve", "--port", str(port)],
            env=os.environ | {"AXISCOPE_DATA_DIR": str(data_directory)} | variables,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        greeting = self.process.stdout.readline()
        assert greeting.startswith("Axiscope is at "), "the server did not start"
        self.url = greeting.split()[-1]

    def __enter__(self):
        assert self.call("GET", "/healthz")[0] == 200
        return self

    def __exit__(self, *_):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(15)
        self.kill()
        self.process.stdout.close()

    def kill(self):
        """End every process of the server with no chance to tidy up."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def call(self, method, path, document=None):
        """Return the status and the JSON of the response."""
        body = None if document is None else json.dumps(document).encode()
        request = urllib.request.Request(self.url + path, body, {"Content-Type": "application/json"}, method=method)
        try:
            response = WITHOUT_PROXY.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)
