"""The real hub client, against a small stand-in for the hub on loopback."""

import hashlib
import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import huggingface_hub
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.hub import fetch_onnx

FILES = {
    "/org/both/resolve/main/onnx/model.onnx": b"nested",
    "/org/both/resolve/main/model.onnx": b"top",
    "/org/both/resolve/v2/onnx/model.onnx": b"second version",
    "/org/flat/resolve/main/model.onnx": b"flat",
}
FAILURES = {
    "/org/gated/": (403, "GatedRepo"),
    "/org/unknown/": (404, "RepoNotFound"),
    "/org/both/resolve/v9/": (404, "RevisionNotFound"),
    "/org/blocked/": (403, ""),
}


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        content = FILES.get(self.path, b"")
        failure = next((found for start, found in FAILURES.items() if self.path.startswith(start)), None)
        status, code = (200, "") if content else failure or (404, "EntryNotFound")
        self.send_response(status)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", hashlib.sha1("/".join(self.path.split("/")[:5]).encode()).hexdigest())
        self.send_header("ETag", hashlib.sha1(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(FILES.get(self.path, b""))

    def log_message(self, *arguments):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        settings = {"endpoint": f"http://127.0.0.1:{server.server_port}", "cache_dir": tmp_path, "token": False}
        monkeypatch.setattr(huggingface_hub, "hf_hub_download", partial(huggingface_hub.hf_hub_download, **settings))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield
        server.shutdown()


def test_the_file_and_the_revision_are_chosen():
    assert fetch_onnx("org/both").read_bytes() == b"nested"
    assert fetch_onnx("org/flat").read_bytes() == b"flat"
    assert fetch_onnx("org/both", "model.onnx").read_bytes() == b"top"
    assert fetch_onnx("org/both", None, "v2").read_bytes() == b"second version"


def test_offline_the_cache_serves(monkeypatch):
    fetch_onnx("org/flat")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch_onnx("org/flat").read_bytes() == b"flat"
    with pytest.raises(AxiscopeError, match="the hub cannot be reached"):
        fetch_onnx("org/both")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("org/empty",), "has no `onnx/model.onnx` and no `model.onnx`"),
        (("org/flat", "other.onnx"), "has no `other.onnx`"),
        (("org/gated",), "it is gated"),
        (("org/unknown",), "no such repository"),
        (("org/both", None, "v9"), "no revision `v9`"),
        (("org/blocked",), "HTTP status 403"),
        *(((repo,), "not a hub id") for repo in ("", "a/b/c", "../x", "org/a b", "org/x\n", "org/x?y")),
        *((("org/both", file), "not the path of an ONNX file") for file in ("../m.onnx", "/m.onnx", "config.json", "")),
        *((("org/both", None, revision), "not a revision") for revision in ("..", "a/../b", "")),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(AxiscopeError, match=message):
        fetch_onnx(*arguments)
