"""Run the app under gunicorn, from its start to its last process."""

import contextlib
import gc
import logging
import os
import socket
import sys
import tempfile
import threading
from types import FrameType
from typing import Any

from flask import Flask
from gunicorn.app.base import BaseApplication
from gunicorn.glogging import Logger
from gunicorn.workers.gthread import ThreadWorker

from axiscope import AxiscopeError
from axiscope.system.storage import data_directory
from axiscope_web import logs
from axiscope_web.access.security import is_loopback, token_for
from axiscope_web.app import create_app
from axiscope_web.routes import request_log
from axiscope_web.service import Service
from axiscope_web.settings import Settings
from axiscope_web.storage.caches import keep_trimming
from axiscope_web.storage.uploads import delete_partial_uploads
from axiscope_web.workers.memory import give_freed_memory_back

SPARE_THREADS = 44  # so that links open while other requests wait for planners, kernels or their own bodies
GRACE_SECONDS = 20  # for the requests in flight at SIGTERM
CLOSING_SECONDS = 5  # after those, to stop the workers before the web process is killed

logger = logging.getLogger(__name__)


# gunicorn has no type annotations, hence the ignores.
class _Gunicorn(BaseApplication):  # type: ignore[misc]
    def __init__(self, app: Flask, options: dict[str, Any]) -> None:
        self._app = app
        self._options = options
        super().__init__()

    def load_config(self) -> None:
        for name, value in self._options.items():
            self.cfg.set(name, value)

    def load(self) -> Flask:
        return self._app


class _WebProcess(ThreadWorker):  # type: ignore[misc]
    _is_quitting = False

    def set_accept_enabled(self, enabled: bool) -> None:
        """Once stopping, refuse new connections. gunicorn would leave them waiting, and then drop them."""
        super().set_accept_enabled(enabled)
        if not (enabled or self.alive):
            for listener in self.sockets:
                listener.close()
            logger.info("Stopping")

    def handle_quit(self, number: int, frame: FrameType | None) -> None:
        """Ctrl-C. It comes again from the master, and gunicorn's handler takes a lock that this thread may hold."""
        if not self._is_quitting:
            self._is_quitting = True
            sys.exit(0)


class _GunicornLog(Logger):  # type: ignore[misc]
    def setup(self, cfg: Any) -> None:
        super().setup(cfg)
        self.error_log.handlers.clear()
        self.error_log.propagate = True


def serve(host: str, port: int) -> None:
    """Serve until interrupted. Raises AxiscopeError if the settings, the store or the address cannot be used."""
    settings = Settings.from_environment()
    try:
        tempfile.gettempdir()
    except FileNotFoundError:  # Python wants one that it can write to now, and the disk is full
        tempfile.tempdir = os.environ.get("TMPDIR") or "/tmp"
    service = Service(settings)
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    loopback = is_loopback(address)
    token = token_for(settings, loopback=loopback)
    logs.install(token)
    app = create_app(service, loopback=loopback)
    request_log.install(app)
    gc.freeze()  # what is loaded stays: collections need not scan it, and forks go on sharing its pages
    url = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    _greet(url, None if settings.token else token)
    logger.info("Listening", extra={"fields": {"url": url, "data": str(data_directory()), "guarded": bool(token)}})
    _Gunicorn(app, _options(service, listener)).run()


def _listen(host: str, port: int) -> socket.socket:
    """Bind here, not in gunicorn, to fail at once and clearly, and to learn which port 0 stands for."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise AxiscopeError(f"Cannot listen: {error.strerror}. Choose another --host or --port.") from None


def _greet(url: str, generated_token: str | None) -> None:
    lines = [f"Axiscope is at {url}"]
    if generated_token:
        lines += [f"Token: {generated_token}", "It lasts until the server stops. To keep one, set AXISCOPE_TOKEN."]
    with contextlib.suppress(OSError):  # standard output may be a file on a full disk
        os.write(1, "\n".join([*lines, ""]).encode())


def _options(service: Service, listener: socket.socket) -> dict[str, Any]:
    def start(process: _WebProcess) -> None:
        process.cfg.set("graceful_timeout", GRACE_SECONDS)  # in this process only
        service.start()  # it forks, so it comes before any thread
        give_freed_memory_back()  # after the forks, since it would slow their large allocations
        delete_partial_uploads()
        arguments = data_directory(), service.settings.max_cache_disk_bytes
        threading.Thread(target=keep_trimming, args=arguments, name="axiscope-caches", daemon=True).start()

    def stop(_master: Any, process: _WebProcess) -> None:
        if process.pid == os.getpid():  # gunicorn's master calls this too, and its copy is for the next fork
            service.close()
            logger.info("Stopped")
            if process.booted:  # or the master needs its exit status
                os._exit(0)  # Python would wait for every thread, even one whose client has stalled

    return {
        "bind": f"fd://{listener.detach()}",
        "workers": 1,  # the job queue is in its memory
        "worker_class": _WebProcess,
        "threads": SPARE_THREADS + service.settings.planners,
        "timeout": 120,
        "worker_tmp_dir": "/dev/shm" if os.access("/dev/shm", os.W_OK) else None,  # its heartbeat needs no disk there
        "graceful_timeout": GRACE_SECONDS + CLOSING_SECONDS,
        "logger_class": _GunicornLog,
        "loglevel": "warning",
        "control_socket_disable": True,
        "post_worker_init": start,
        "worker_exit": stop,
    }
