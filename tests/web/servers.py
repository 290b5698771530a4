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

COMMAND = [sys.executable, "-m", "axiscope_cli"]
WITHOUT_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def wait_for(condition, seconds=60):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return value


def descendants(pid):
    """Lists of the children, the grandchildren, and so on."""
    listing = subprocess.run(["ps", "-A", "-o", "pid=,ppid="], capture_output=True, text=True, check=True)
    rows = [tuple(map(int, line.split())) for line in listing.stdout.splitlines()]
    generations = [[pid]]
    while generations[-1]:
        generations.append([child for child, parent in rows if parent in generations[-1]])
    return generations[1:]


class Server:
    """A server on a port (a free one on loopback by default), in a process group of its own.

    `prefix` is a command to start it through, and `log` a file for its standard error.
    """

    def __init__(self, data_directory, port=0, *, host=None, prefix=(), log=None, **variables):
        self.process = subprocess.Popen(
            [*prefix, *COMMAND, "serve", "--port", str(port), *(["--host", host] if host else [])],
            env=os.environ | {"AXISCOPE_DATA_DIR": str(data_directory)} | variables,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            start_new_session=True,
        )
        greeting = self.process.stdout.readline()
        assert greeting.startswith("Axiscope is at "), "the server did not start"
        self.url = greeting.split()[-1].replace("0.0.0.0", "127.0.0.1")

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

    def call(self, method, path, document=None, **headers):
        """Return the status and the JSON of the response."""
        body = None if document is None else json.dumps(document).encode()
        return self._send(method, path, body, {"Content-Type": "application/json"} | headers)

    def upload(self, content):
        body = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n\r\n%b\r\n--edge--' % content
        return self._send("POST", "/api/v1/uploads", body, {"Content-Type": "multipart/form-data; boundary=edge"})

    def _send(self, method, path, body, headers):
        request = urllib.request.Request(self.url + path, body, headers, method=method)
        try:
            response = WITHOUT_PROXY.open(request, timeout=60)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)
