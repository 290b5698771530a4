"""Run the app under gunicorn."""

import gc
import importlib
import os
import socket
import sys
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication

from axiscope import AxiscopeError
from axiscope_web.app import create_app
from axiscope_web.security import is_loopback
from axiscope_web.service import Service
from axiscope_web.settings import Settings


class _Gunicorn(BaseApplication):  # type: ignore[misc]  # gunicorn has no type annotations
    def __init__(self, app: Flask, options: dict[str, Any]) -> None:
        self._app = app
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app


def serve(host: str, port: int) -> None:
    """Serve until interrupted. Raises AxiscopeError if the settings, the store or the address cannot be used."""
    # A service holds no thread, process or connection until its first job, so gunicorn may fork it.
    service = Service(Settings.from_environment())
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    loopback = is_loopback(address)
    app = create_app(service, loopback=loopback)
    importlib.import_module("axiscope.frontends.onnx")  # or the first model to open would wait for it
    gc.freeze()  # what is loaded stays, and collections need not scan it
    if not loopback:
        print(f"Warning: Axiscope has no login. Anyone who can reach {address} can use it.", file=sys.stderr)
    print(f"Axiscope is at http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)

    def stop_jobs(_arbiter: Any, worker: Any) -> None:
        if worker.pid == os.getpid():  # gunicorn's master calls this too, and its copy is for the next fork
            service.close()

    options = {
        "bind": f"fd://{listener.detach()}",
        "workers": 1,  # the job queue and the recent plans are in its memory
        "worker_class": "gthread",
        "threads": 16,
        "timeout": 120,  # reading a large model holds the interpreter's lock, and with it the heartbeat
        "graceful_timeout": 5,
        "loglevel": "warning",
        "control_socket_disable": True,
        "worker_exit": stop_jobs,
    }
    _Gunicorn(app, options).run()


def _listen(host: str, port: int) -> socket.socket:
    """Bind here, not in gunicorn, to fail at once and clearly, and to learn which port 0 stands for."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise AxiscopeError(f"Cannot listen: {error.strerror}. Choose another --host or --port.") from None
