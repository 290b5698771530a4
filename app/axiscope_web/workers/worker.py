"""A process that does tasks for the server, within limits of time and memory."""

import logging
import signal
import threading
import time
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from typing import NamedTuple

from axiscope import AxiscopeError
from axiscope.system.children import ChildDiedError, OverdueError
from axiscope.system.workers import WorkerProcess
from axiscope_web.settings import Limit, Settings
from axiscope_web.storage.caches import limit_downloads
from axiscope_web.workers import memory
from axiscope_web.workers.worker_loop import OnProgress, Result, Task, TaskError, prepare_process

WEIGHING_SECONDS = 0.25  # between looks at a task's memory

logger = logging.getLogger(__name__)


class Bounds(NamedTuple):
    """`subject` starts the sentence that refuses a task."""

    subject: str
    seconds: Limit
    memory: Limit


class LimitError(AxiscopeError):
    """A task was stopped at one of its bounds."""


class Worker(WorkerProcess):
    """Its processes call each of `steps` as they start. They stay in the server's group, so a kill of that ends all."""

    def __init__(self, name: str, lifetime: int, settings: Settings, *steps: Callable[[], object]) -> None:
        prepare = partial(prepare_process, partial(limit_downloads, settings.limit("max_hub_disk_bytes")), *steps)
        super().__init__(name, lifetime, prepare, own_session=False)
        self._name, self._weighed = name, 0.0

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
        self._weighed, watch = time.monotonic(), partial(self._watch, bounds, stop)
        try:
            outcome: Result | Exception = self.ask(task, bounds.seconds.value, on_progress, watch)
        except OverdueError:
            raise LimitError(f"{bounds.subject} was stopped at the time limit of {bounds.seconds} seconds.") from None
        except ChildDiedError as death:
            logger.warning("An %s ended in mid-task, with exit code %s", self._name, death.exit_code)
            raise _describe(death) from None
        # What one task leaves behind must not count much against the next.
        if self.child and memory.held_bytes(self.child.pid) > bounds.memory.value / 2:
            self.close()
        if isinstance(outcome, TaskError):
            logger.error("A task failed in %s:\n%s", self._name, outcome.traceback)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _watch(self, bounds: Bounds, stop: threading.Event) -> None:
        if stop.is_set():
            raise TaskError("The server is stopping.", HTTPStatus.SERVICE_UNAVAILABLE)
        if self.child and time.monotonic() - self._weighed > WEIGHING_SECONDS:
            self._weighed = time.monotonic()
            if memory.held_bytes(*memory.family(self.child.pid)) > bounds.memory.value:
                raise LimitError(f"{bounds.subject} was stopped at the memory limit of {bounds.memory} bytes.")


def _describe(death: ChildDiedError) -> TaskError:
    if death.exit_code in (-signal.SIGKILL, -signal.SIGTERM, None):
        message = "The worker was killed while it was at work. The usual cause is that the machine ran out of memory."
        return TaskError(message, HTTPStatus.SERVICE_UNAVAILABLE)
    return TaskError(f"The worker crashed ({death}). Other work is not affected.")
