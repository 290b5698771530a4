"""The far side of a worker: the main function of its process, and what crosses the pipe."""

import errno
import multiprocessing
import os
import shutil
import signal
import stat
import tempfile
import threading
import traceback
from collections.abc import Callable, Sequence
from contextlib import suppress
from http import HTTPStatus
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Protocol, TypeVar

from axiscope import AxiscopeError
from axiscope.targets.backend import process_is_spent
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


def serve_tasks(pipe: Connection, scratch: str | None, prepare: Sequence[Callable[[], object]], is_fork: bool) -> None:
    """Answer each task with any number of `(False, progress)`, and then `(True, (outcome, is_spent))`.

    The outcome is its result or error. Even a task that succeeds may leave the process unable to use a GPU.
    """
    if is_fork:
        _disown_server(pipe)
    else:
        logs.install()
    tempfile.tempdir = scratch
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole process group; the server decides
    volunteer_to_be_killed()
    threading.Thread(target=_exit_with_parent, args=[scratch], daemon=True).start()
    for step in prepare:
        step()
    with suppress(EOFError, ConnectionError):
        while True:
            outcome = attempt(pipe.recv(), lambda *progress: pipe.send((False, progress)))
            pipe.send((True, (outcome, process_is_spent.is_set())))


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


def _disown_server(pipe: Connection) -> None:
    """A fork has the server's signal handlers and sockets. It must not keep the port open once the server closes it."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGABRT):
        signal.signal(number, signal.SIG_DFL)
    with Path(os.devnull).open() as nothing:
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {0, 1, 2, pipe.fileno()}:
            with suppress(OSError):  # the listing had a descriptor of its own
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    os.dup2(nothing.fileno(), descriptor)  # not closed, since an object still owns the number


def _exit_with_parent(scratch: str | None) -> None:
    """A server that is killed outright cannot stop its worker, which might compute for hours."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)
