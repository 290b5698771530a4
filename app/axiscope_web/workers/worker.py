"""A process that does tasks for the server, within limits of time and memory.

It has a pipe of its own and shares no lock, so it may be killed at any moment, busy or idle.
(A pool does not allow that: one killed worker breaks those of concurrent.futures, and an idle one Pebble's.)
"""

import logging
import multiprocessing
import shutil
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import NamedTuple

from axiscope import AxiscopeError
from axiscope_web.settings import Limit, Settings
from axiscope_web.storage.caches import limit_downloads
from axiscope_web.workers import memory
from axiscope_web.workers.worker_loop import OnProgress, Result, Task, TaskError, serve_tasks

POLL_SECONDS = 0.05
WEIGHING_SECONDS = 0.25  # between looks at a task's memory

logger = logging.getLogger(__name__)


class Bounds(NamedTuple):
    """`subject` starts the sentence that refuses a task."""

    subject: str
    seconds: Limit
    memory: Limit


class LimitError(AxiscopeError):
    """A task was stopped at one of its bounds."""


class Worker:
    """Runs one task at a time, starting a new process whenever the last one has died, served its turn or lost a GPU.

    A process calls each of `prepare` as it starts, and is replaced after `lifetime` tasks.
    """

    def __init__(self, name: str, lifetime: int, settings: Settings, *prepare: Callable[[], object]) -> None:
        self._name, self._lifetime = name, lifetime
        self._prepare = (partial(limit_downloads, settings.limit("max_hub_disk_bytes")), *prepare)
        self._process: BaseProcess | None = None
        self._pipe: Connection
        self._scratch: str | None = None
        self._tasks_left = 0

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.is_alive()

    def start(self, *, fork: bool = False) -> None:
        """A fork is ready at once, with no imports to wait for, but only a process with one thread may make one."""
        self.close()
        context = multiprocessing.get_context("fork") if fork else multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        # A process that is killed cannot delete its temporary files, so they go in a folder that is deleted here.
        with suppress(OSError):  # on a full disk, links must still open
            self._scratch = tempfile.mkdtemp(prefix="axiscope-")
        with far_end:
            arguments = far_end, self._scratch, self._prepare, fork
            process = context.Process(target=serve_tasks, args=arguments, name=self._name, daemon=True)
            process.start()
        self._process = process
        self._tasks_left = self._lifetime

    def run(
        self,
        task: Task[Result],
        bounds: Bounds,
        stop: threading.Event,
        on_progress: OnProgress = lambda *progress: None,
    ) -> Result:
        """Return the task's result, or raise its refusal, a LimitError or a TaskError."""
        if not self.is_alive:
            self.start()
        try:
            outcome, is_spent = self._exchange(task, bounds, stop, on_progress)
        except (EOFError, OSError):
            exit_code = self.close(grace_seconds=1)
            logger.warning("An %s ended in mid-task, with exit code %s", self._name, exit_code)
            raise _death(exit_code) from None
        except BaseException:
            self.close()  # it is still at work on this task
            raise
        self._tasks_left -= 1
        # What one task leaves behind must not count much against the next.
        if is_spent or self._tasks_left == 0 or memory.held_bytes(self._id) > bounds.memory.value / 2:
            self.close()
        if isinstance(outcome, TaskError):
            logger.error("A task failed in %s:\n%s", self._name, outcome.traceback)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def close(self, grace_seconds: float = 0) -> int | None:
        """Kill the process, if there is one, and return its exit code."""
        process, self._process = self._process, None
        if process is None:
            return None
        process.join(grace_seconds)
        process.kill()
        process.join()
        self._pipe.close()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
            self._scratch = None
        return process.exitcode

    @property
    def _id(self) -> int:
        assert self._process is not None
        assert self._process.pid is not None
        return self._process.pid

    def _exchange(
        self, task: Task[Result], bounds: Bounds, stop: threading.Event, on_progress: OnProgress
    ) -> tuple[Result | Exception, bool]:
        started = weighed = time.monotonic()
        self._pipe.send(task)
        while not stop.is_set():
            now = time.monotonic()
            if now - started > bounds.seconds.value:
                raise LimitError(f"{bounds.subject} was stopped at the time limit of {bounds.seconds} seconds.")
            if now - weighed > WEIGHING_SECONDS:
                weighed = now
                if memory.held_bytes(*memory.family(self._id)) > bounds.memory.value:
                    raise LimitError(f"{bounds.subject} was stopped at the memory limit of {bounds.memory} bytes.")
            if self._pipe.poll(POLL_SECONDS):
                is_outcome, content = self._pipe.recv()
                if is_outcome:
                    outcome, is_spent = content
                    return outcome, is_spent
                on_progress(*content)
        raise TaskError("The server is stopping.", HTTPStatus.SERVICE_UNAVAILABLE)


def _death(exit_code: int | None) -> TaskError:
    if exit_code in (-signal.SIGKILL, -signal.SIGTERM, None):  # None if another thread collected it just now
        message = "The worker was killed while it was at work. The usual cause is that the machine ran out of memory."
        return TaskError(message, HTTPStatus.SERVICE_UNAVAILABLE)
    cause = signal.strsignal(-exit_code) if exit_code and exit_code < 0 else f"exit code {exit_code}"
    return TaskError(f"The worker crashed ({cause}). Other work is not affected.")
