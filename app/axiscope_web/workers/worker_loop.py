"""The far side of a worker: how its process gets ready, and what a task gives back."""

import errno
import logging
import signal
import traceback
from collections.abc import Callable
from http import HTTPStatus
from typing import Any, Protocol, TypeVar

from axiscope import AxiscopeError
from axiscope.system.workers import Perform
from axiscope_web import logs
from axiscope_web.workers.memory import volunteer_to_be_killed


class OnProgress(Protocol):
    def __call__(self, fraction: float, stage: str, result: dict[str, Any] | None = None, /) -> None:
        """`result` is what the task has to show so far."""


Result = TypeVar("Result")
Task = Callable[[OnProgress], Result]


class TaskError(Exception):
    """A task failed through no fault of its request. The message is for the user, and the traceback for the log."""

    def __init__(self, message: str, status: int = HTTPStatus.INTERNAL_SERVER_ERROR, traceback: str = "") -> None:
        super().__init__(message)
        self.status, self.traceback = status, traceback


def prepare_process(*steps: Callable[[], object]) -> Perform:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the server decides
    if not logging.root.handlers:  # a fork has the server's
        logs.install()
    volunteer_to_be_killed()
    for step in steps:
        step()
    return attempt


def attempt(task: Task[Result], on_progress: OnProgress) -> Result | Exception:
    try:
        return task(on_progress)
    except AxiscopeError as error:
        return AxiscopeError(error.message, error.line, error.column)  # a subclass might not survive the pipe
    except MemoryError:
        return AxiscopeError("This needs more memory than the machine has. Try smaller dimensions.")
    except Exception as error:
        is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        status = HTTPStatus.INSUFFICIENT_STORAGE if is_full else HTTPStatus.INTERNAL_SERVER_ERROR
        cause = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
        message = f"The worker failed unexpectedly ({cause}). The server's log has details."
        return TaskError(message, status, traceback.format_exc())
