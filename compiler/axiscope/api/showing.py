"""Opens a plan in the explorer, on a server that this process starts on loopback and that ends with it."""

import itertools
import json
import os
import secrets
import subprocess
import tempfile
import threading
import urllib.error
import urllib.request
import webbrowser
from collections.abc import Iterable
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING, Any

from axiscope.api.notebook import COMPANION, request_of
from axiscope.documents.parts import Json
from axiscope.errors import AxiscopeError
from axiscope.frontends.huggingface import Model
from axiscope.system.children import child_environment, python_command

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

REPLY_SECONDS = 120
_OF_A_SHARED_SERVER = ("AXISCOPE_HOSTS", "AXISCOPE_PROXIES")


class Address(str):
    """A link's URL, which a notebook shows as a link."""

    def _repr_html_(self) -> str:
        return f'<a href="{escape(self)}" target="_blank">{escape(self)}</a>'


class _Server:
    """It stops when its input closes, which the system sees to however this process ends."""

    def __init__(self) -> None:
        environment = {name: value for name, value in child_environment().items() if name not in _OF_A_SHARED_SERVER}
        self._token = os.environ.get("AXISCOPE_TOKEN", "").strip()
        with tempfile.TemporaryFile() as log:
            self.process = subprocess.Popen(
                python_command("-m", COMPANION, "serve"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=environment,
                start_new_session=True,  # interrupting a cell must not stop it
            )
            assert self.process.stdout is not None
            with self.process.stdout as greeting:
                self.url = greeting.readline().decode().strip().rpartition(" ")[2]
            if not self.url:
                self.stop()
                log.seek(0)
                cause = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise AxiscopeError(f"The explorer did not start. {cause}")

    def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.stdin.close()
        self.process.wait()

    def link(self, request: Json, title: str) -> Address:
        body = json.dumps({"request": request, "view": {"title": title}}).encode()
        return Address(self._post("links", [body], len(body), "application/json")["url"])

    def upload(self, path: Path) -> str:
        edge = secrets.token_hex(16)
        head = f'--{edge}\r\nContent-Disposition: form-data; name="file"; filename="file"\r\n\r\n'.encode()
        tail = f"\r\n--{edge}--".encode()
        with path.open("rb") as file:
            body = itertools.chain([head], iter(lambda: file.read(1 << 20), b""), [tail])
            size = len(head) + path.stat().st_size + len(tail)
            return str(self._post("uploads", body, size, f"multipart/form-data; boundary={edge}")["id"])

    def _post(self, route: str, body: Iterable[bytes], size: int, kind: str) -> Any:
        headers = {"Content-Type": kind, "Content-Length": str(size)}
        headers |= {"Authorization": f"Bearer {self._token}"} if self._token else {}
        request = urllib.request.Request(f"{self.url}/api/v1/{route}", body, headers)
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=REPLY_SECONDS
            ) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            with refusal:
                raise AxiscopeError(json.load(refusal)["detail"]) from None


_servers: list[_Server] = []
_lock = threading.Lock()


def show(plan: "Plan", browser: bool) -> Address:
    with _lock:
        if not _servers or _servers[0].process.poll() is not None:
            _servers[:] = [_Server()]
        server = _servers[0]
    request, source, model = request_of(plan), plan.request.program, plan.program.model
    request["program"].pop("shards", None)
    if source.path:  # a server reads no path that it is sent
        request["program"] = (
            {"config": model.config} if isinstance(model, Model) else {"upload": server.upload(Path(source.path))}
        )
    address = server.link(request, Path(source.path).name if source.path else source.hub or "From Python")
    if browser:
        webbrowser.open(address)
    return address
