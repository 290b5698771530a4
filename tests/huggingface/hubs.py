"""A small stand-in for the hub on loopback, for the real client."""

import hashlib
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from huggingface_hub import constants
from huggingface_hub.utils import _http

ERRORS = {"org/gated": (403, "GatedRepo"), "org/blocked": (403, "")}
MESSAGE = "Ask your administrator, at https://hub.example/help?signature=secret"
TOKEN = "made-up-for-this-test"


class Hub(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.revisions, self.downloads = {}, []
        self.failures = {}  # a file's name, to the status that it gets. 0 closes the connection
        self.is_mirror = False  # if so, a 404 comes with no code and no commit

    def push(self, repo, files, branch="main"):
        commit = hashlib.sha1(f"{self.server_port} {len(self.revisions)}".encode()).hexdigest()
        self.revisions[repo, branch] = self.revisions[repo, commit] = commit, files

    def answer(self, repo, revision, file, authorization):
        """The status, the error code, the commit and the content."""
        if repo in ERRORS and authorization != f"Bearer {TOKEN}":
            return *ERRORS[repo], "", b""
        if file in self.failures:
            return self.failures[file], "", "", b""
        if (repo, revision) not in self.revisions:
            return 404, "RevisionNotFound" if (repo, "main") in self.revisions else "RepoNotFound", "", b""
        commit, files = self.revisions[repo, revision]
        if file in files:
            return 200, "", commit, files[file]
        return (404, "", "", b"") if self.is_mirror else (404, "EntryNotFound", commit, b"")


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        repo, _, rest = self.path[1:].partition("/resolve/")
        revision, _, self.file = rest.partition("/")
        status, code, commit, self.content = self.server.answer(
            repo, revision, self.file, self.headers["Authorization"]
        )
        if not status:
            return
        self.send_response(status)
        if status not in (200, 404):
            self.send_header("X-Error-Message", MESSAGE)
        self.send_header("X-Error-Code", code)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(self.content).hexdigest())
        self.send_header("Content-Length", str(len(self.content)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        if self.content:
            self.server.downloads.append(self.file)
        self.wfile.write(self.content)

    def log_message(self, *arguments):
        pass


@contextmanager
def running_hub(cache):
    """The client sees only this hub, an empty cache, and none of the user's tokens."""
    with Hub() as hub, pytest.MonkeyPatch.context() as patch:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{hub.server_port}"
        settings = {
            "ENDPOINT": endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": endpoint + "/{repo_id}/resolve/{revision}/{filename}",
            "HF_HUB_CACHE": str(cache),
            "HF_TOKEN_PATH": str(cache / "token"),
            "HF_HUB_OFFLINE": False,
            "HF_HUB_DISABLE_TELEMETRY": True,
        }
        for name, value in settings.items():
            patch.setattr(constants, name, value)
        # The client tries again after a 429 or a 5xx, with pauses of many seconds.
        patch.setattr(_http, "time", SimpleNamespace(**vars(time) | {"sleep": lambda seconds: None}))
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            patch.delenv(name, raising=False)
        yield hub
        hub.shutdown()
