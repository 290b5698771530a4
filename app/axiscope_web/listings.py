"""Kernels and devices. Listing them needs a worker, and must not wait behind the job queue."""

import json
import threading
import time
from contextlib import closing, suppress
from typing import Any

from werkzeug.exceptions import GatewayTimeout, InternalServerError, ServiceUnavailable

from axiscope.storage import data_directory
from axiscope_web import tasks
from axiscope_web.recent import Recent
from axiscope_web.settings import Settings
from axiscope_web.worker import TaskError, Worker

CACHED_LISTINGS = 4
MAX_WAITING = 8  # each holds one of the server's 16 threads


class Listings:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._kernels: Recent[dict[str, Any]] = Recent(CACHED_LISTINGS)
        self._devices: Recent[dict[str, Any]] = Recent(1)
        self._worker = Worker()
        self._turn = threading.Lock()
        self._places = threading.Semaphore(MAX_WAITING)
        self._closed = threading.Event()

    def kernels(self, request: dict[str, Any]) -> dict[str, Any]:
        """One worker serves these in turn. The time limit includes the wait."""
        deadline = time.monotonic() + self._settings.max_listing_seconds

        def ask() -> dict[str, Any]:
            with self._turn:
                return self._ask(self._worker, tasks.ListKernels(request), deadline - time.monotonic())

        if not self._places.acquire(blocking=False):
            raise ServiceUnavailable(f"{MAX_WAITING} requests for kernels are waiting already.", retry_after=2)
        try:
            return self._kernels.get(json.dumps([request, _record_versions()]), ask)
        finally:
            self._places.release()

    def devices(self) -> dict[str, Any]:
        """Asked once, of a process that then ends, so that no driver stays open."""

        def ask() -> dict[str, Any]:
            with closing(Worker()) as worker:
                return self._ask(worker, tasks.list_devices, self._settings.max_listing_seconds)

        return self._devices.get("", ask)

    def close(self) -> None:
        self._closed.set()
        with self._turn:
            self._worker.close()

    def _ask(self, worker: Worker, task: tasks.Task, seconds: float) -> dict[str, Any]:
        try:
            return worker.run(task, lambda *progress: None, self._closed, seconds)
        except TaskError as error:
            raise InternalServerError(str(error)) from None
        except TimeoutError:
            limit = self._settings.describe("max_listing_seconds")
            raise GatewayTimeout(f"The listing was stopped at the time limit of {limit} seconds.") from None


def _record_versions() -> list[tuple[int, int]]:
    """Changes with any tuning record, whichever process writes or deletes it, since records change the kernels."""
    versions = []
    for path in data_directory().glob("tuning/*/*.json"):
        with suppress(OSError):
            status = path.stat()
            versions.append((status.st_ino, status.st_mtime_ns))
    return sorted(versions)
