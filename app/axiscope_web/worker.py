"""The spawned process that compiles and runs programs, so that native code never runs in the web process.

The worker has a pipe of its own and shares no lock, so it may be killed at any moment, busy or idle.
(A pool does not allow that: one killed worker breaks those of concurrent.futures, and an idle one Pebble's.)
"""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

from axiscope import AxiscopeError
from axiscope_web.tasks import OnProgress, Task

TASKS_PER_PROCESS = 20  # LLVM leaks a little with every compile
POLL_SECONDS = 0.05


class TaskError(Exception):
    """A task gave no result. The message is for the user."""


class Worker:
    """Runs one task at a time, starting a new process whenever the last one has died or served its turn."""

    def __init__(self) -> None:
        self._process: multiprocessing.context.SpawnProcess | None = None
        self._pipe: Connection
        self._scratch: tempfile.TemporaryDirectory[str]
        self._tasks_left = 0

    def run(self, task: Task, on_progress: OnProgress, stop: threading.Event, seconds: float) -> dict[str, Any]:
        """Return the task's result or raise its refusal, TimeoutError after `seconds`, or else TaskError."""
        if self._process is None or not self._process.is_alive():
            self._start()
        try:
            outcome = self._exchange(task, on_progress, stop, deadline=time.monotonic() + seconds)
        except (EOFError, ConnectionError):
            raise TaskError(_describe_death(self.close(grace_seconds=1))) from None
        except BaseException:
            self.close()  # it is still at work on this task
            raise
        self._tasks_left -= 1
        if self._tasks_left == 0:
            self.close()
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
        self._scratch.cleanup()
        return process.exitcode

    def _start(self) -> None:
        self.close()
        context = multiprocessing.get_context("spawn")
        self._pipe, far_end = context.Pipe()
        # A process that is killed cannot delete its temporary files, so they go in a folder that is deleted here.
        self._scratch = tempfile.TemporaryDirectory(prefix="axiscope-", ignore_cleanup_errors=True)
        with far_end:
            arguments = far_end, self._scratch.name
            process = context.Process(target=_serve_tasks, args=arguments, name="axiscope-worker", daemon=True)
            process.start()
        self._process = process
        self._tasks_left = TASKS_PER_PROCESS

    def _exchange(
        self, task: Task, on_progress: OnProgress, stop: threading.Event, deadline: float
    ) -> dict[str, Any] | Exception:
        self._pipe.send(task)
        while not stop.is_set():
            if time.monotonic() > deadline:
                raise TimeoutError
            if self._pipe.poll(POLL_SECONDS):
                message: tuple[Any, ...] | dict[str, Any] | Exception = self._pipe.recv()
                if not isinstance(message, tuple):
                    return message
                on_progress(*message)
        raise TaskError("The job was stopped.")


def _describe_death(exit_code: int | None) -> str:
    if exit_code == -signal.SIGKILL:
        return "The worker was killed while it ran this job. The usual cause is that the machine ran out of memory."
    cause = signal.strsignal(-exit_code) if exit_code and exit_code < 0 else f"exit code {exit_code}"
    return f"The worker crashed while it ran this job ({cause}). Other jobs are not affected."


def _serve_tasks(pipe: Connection, scratch: str) -> None:
    """The worker's main function: answer each task with any number of progress tuples, then a result or error."""
    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the server decides
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    try:
        while True:
            pipe.send(_attempt(pipe.recv(), lambda *progress: pipe.send(progress)))
    except (EOFError, ConnectionError):
        return


def _exit_with_parent() -> None:
    """A server that is killed outright cannot stop its worker, which might compute for hours."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _attempt(task: Task, on_progress: OnProgress) -> dict[str, Any] | Exception:
    try:
        return task(on_progress)
    except AxiscopeError as error:
        return AxiscopeError(error.message, error.line, error.column)  # a subclass might not survive the pipe
    except MemoryError:
        return TaskError("The run needs more memory than this machine has. Try smaller dimensions.")
    except Exception as error:
        logging.getLogger(__name__).exception("A job failed")
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        return TaskError(f"The worker failed unexpectedly ({cause}). The server's log has details.")
