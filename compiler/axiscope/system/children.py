"""Starts child processes, hears from them and ends them: MPI ranks, and the workers of the tuner and the server.

A child has a socket of its own and shares no lock, so it may be killed at any moment, busy or idle.
(A pool does not allow that: one killed worker breaks those of concurrent.futures, and an idle one Pebble's.)
When either end dies the other sees the socket close, so no process is left. `parent.py` is the child's end.
"""

import math
import os
import signal
import stat
import subprocess
import sys
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import IO, Any, Self

import psutil

POLL_SECONDS = 0.05
DYING_SECONDS = 1  # from the closing of a child's socket to its exit


class ChildDiedError(Exception):
    """Its message is the cause. `number` is the child's place among those that were being heard."""

    def __init__(self, number: int, exit_code: int | None) -> None:
        super().__init__(signal.strsignal(-exit_code) if exit_code and exit_code < 0 else f"exit code {exit_code}")
        self.number, self.exit_code = number, exit_code


class OverdueError(Exception):
    """The deadline passed before every child had answered."""


def child_environment() -> dict[str, str]:
    """A child imports what its parent does. It has no trace of any MPI job that the parent is itself a rank of."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith(("PMI_", "PMIX_", "OMPI_"))}
    return kept | {"PYTHONPATH": os.pathsep.join(str(Path(path).absolute()) for path in sys.path)}


def python_command(*arguments: str) -> list[str]:
    """Runs this Python without the working folder on its path, where a file could stand in for a module."""
    return [sys.executable, "-P", *arguments]


class Child:
    def __init__(self, process: psutil.Process, connection: Connection) -> None:
        self._process, self.connection = process, connection
        self.pid = process.pid

    @classmethod
    def spawn(
        cls,
        command: Sequence[str],
        environment: Mapping[str, str],
        *,
        own_session: bool = True,
        log: IO[bytes] | None = None,
        inherited: Sequence[int] = (),
    ) -> Self:
        """The descriptor of its socket is its last argument. In a session of its own, it does not get Ctrl-C."""
        near, far = Pipe()
        with far:
            process = psutil.Popen(
                [*command, str(far.fileno())],
                env=child_environment() | dict(environment),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[far.fileno(), *inherited],
                start_new_session=own_session,
            )
        return cls(process, near)

    @classmethod
    def fork(cls, main: Callable[[Connection], object]) -> Self:
        """A fork is ready at once, with no imports to wait for, but only a process with one thread may make one."""
        near, far = Pipe()
        with far:
            if pid := os.fork():
                return cls(psutil.Process(pid), near)
            try:
                _disown_parent(far)
                main(far)
            except BaseException:
                traceback.print_exc()
            finally:
                os._exit(1)

    def send(self, message: object) -> None:
        with suppress(OSError):  # whoever listens for its answer finds that it has died
            self.connection.send(message)

    def has_ended(self, within_seconds: float = 0) -> bool:
        try:
            self._process.wait(max(within_seconds, 0))
        except psutil.TimeoutExpired:
            return False
        return True

    def kill(self) -> int | None:
        """Gives its exit code, which is None if another thread collected that just now."""
        with suppress(psutil.NoSuchProcess):
            self._process.kill()
        exit_code = self._process.wait()
        self.connection.close()
        return None if exit_code is None else int(exit_code)


def answers(
    children: Sequence[Child],
    on_progress: Callable[..., None] = lambda *progress: None,
    deadline: float = math.inf,
    watch: Callable[[], None] = lambda: None,
) -> Iterator[tuple[int, Any]]:
    """The next answer of each child with its number, as they come. The death of any raises `ChildDiedError`.

    `deadline` is by `time.monotonic`. `watch` is called many times a second, and may raise to end the wait.
    """
    numbers: dict[Any, int] = {child.connection: number for number, child in enumerate(children)}
    awaited = set(numbers.values())
    while awaited:
        watch()
        if time.monotonic() > deadline:
            raise OverdueError
        for number in [numbers[connection] for connection in wait(numbers, POLL_SECONDS)]:
            try:
                is_answer, content = children[number].connection.recv()
            except (EOFError, OSError):
                children[number].has_ended(DYING_SECONDS)  # or its exit code would be that of the kill
                raise ChildDiedError(number, children[number].kill()) from None
            if is_answer:
                awaited.remove(number)
                yield number, content
            else:
                on_progress(*content)


def _disown_parent(connection: Connection) -> None:
    """A fork has its parent's signal handlers and sockets. It must not keep one open once the parent closes it."""
    signal.set_wakeup_fd(-1)
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGABRT):
        signal.signal(number, signal.SIG_DFL)
    with Path(os.devnull).open() as nothing:
        for descriptor in {int(path.name) for path in Path("/dev/fd").iterdir()} - {0, 1, 2, connection.fileno()}:
            with suppress(OSError):  # the listing had a descriptor of its own
                if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                    os.dup2(nothing.fileno(), descriptor)  # not closed, since an object still owns the number
