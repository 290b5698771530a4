"""Kernels and devices. Listing them needs LLVM or a driver, and must not wait behind the job queue."""

import json
import threading
from contextlib import closing, suppress
from typing import Any

from werkzeug.exceptions import GatewayTimeout, ServiceUnavailable

from axiscope.system.storage import data_directory
from axiscope_web.settings import Settings
from axiscope_web.workers import tasks
from axiscope_web.workers.recent import Recent
from axiscope_web.workers.worker import Bounds, LimitError, Worker

CACHED_LISTINGS = 4
MAX_WAITING = 8  # each holds one of the server's threads


class Listings:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        limits = settings.limit("max_listing_seconds"), settings.limit("max_job_memory_bytes")
        self._bounds = Bounds("The listing", *limits)
        self._kernels: Recent[bytes] = Recent(CACHED_LISTINGS)
        self._devices: Recent[dict[str, Any]] = Recent(1)
        self._worker = Worker("axiscope-worker", tasks.TASKS_PER_PROCESS, settings)
        self._turn = threading.Lock()
        self._places = threading.Semaphore(MAX_WAITING)
        self._closed = threading.Event()

    def kernels(self, request: dict[str, Any], *, gives_way: bool) -> bytes:
        """The encoded document. One worker makes these in turn."""

        def ask() -> bytes:
            if not self._turn.acquire(timeout=self._bounds.seconds.value):
                raise ServiceUnavailable(f"Other listings took {self._bounds.seconds} seconds.", retry_after=5)
            try:
                return self._worker.run(tasks.ListKernels(request, gives_way), self._bounds, self._closed)
            finally:
                self._turn.release()

        if not self._places.acquire(blocking=False):
            raise ServiceUnavailable(f"{MAX_WAITING} requests for kernels are waiting already.", retry_after=2)
        try:
            return self._kernels.get(json.dumps([request, _record_versions()]), ask)
        finally:
            self._places.release()

    def devices(self) -> dict[str, Any]:
        """Asked once, of a process that then ends, so that no driver stays open."""

        def ask() -> dict[str, Any]:
            try:
                with closing(Worker("axiscope-worker", 1, self._settings)) as worker:
                    return worker.run(tasks.list_devices, self._bounds, self._closed)
            except LimitError as error:  # a driver's fault, and not the request's
                raise GatewayTimeout(error.message) from None

        return self._devices.get("", ask)

    def close(self) -> None:
        self._closed.set()
        with self._turn:
            self._worker.close()


def _record_versions() -> list[tuple[int, int]]:
    """Changes with any tuning record, whichever process writes or deletes it, since records change the kernels."""
    versions = []
    for path in data_directory().glob("tuning/*/*.json"):
        with suppress(OSError):
            status = path.stat()
            versions.append((status.st_ino, status.st_mtime_ns))
    return sorted(versions)
