"""A child process that does one task at a time, so that a task which hangs or crashes costs only itself."""

import math
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from multiprocessing.connection import Connection
from types import MappingProxyType
from typing import Any

from axiscope.system.children import Child, answers, python_command
from axiscope.system.parent import Parent, process_is_spent

# Gives the answer to a task. Its second argument reports progress.
Perform = Callable[[Any, Callable[..., None]], Any]


class WorkerProcess:
    """Starts a new process whenever the last one has died, done `lifetime` tasks or lost a GPU.

    Each process calls `prepare` as it starts, which gives it the function that does its tasks.
    """

    def __init__(
        self,
        name: str,
        lifetime: int,
        prepare: Callable[[], Perform],
        environment: Mapping[str, str] = MappingProxyType({}),
        own_session: bool = True,
    ) -> None:
        self._command = python_command("-c", f"import {__name__} as workers; workers.main()", name)
        self._lifetime, self._prepare = lifetime, prepare
        self._environment, self._own_session = environment, own_session
        self.child: Child | None = None
        self._scratch: str | None = None
        self._tasks_left, self._is_ready = 0, False

    @property
    def is_alive(self) -> bool:
        return (child := self.child) is not None and not child.has_ended()

    def start(self, *, fork: bool = False) -> Child:
        self.close()
        # A process that is killed cannot delete its temporary files, so they go in a folder that is deleted here.
        with suppress(OSError):  # a full disk must not stop work that needs none
            self._scratch = tempfile.mkdtemp(prefix="axiscope-")
        if fork:
            child = Child.fork(lambda connection: _serve(Parent(connection), self._scratch, self._prepare))
        else:
            child = Child.spawn(self._command, self._environment, own_session=self._own_session)
            child.send((self._scratch, self._prepare))
        self.child, self._tasks_left, self._is_ready = child, self._lifetime, False
        return child

    def await_start(self, deadline: float = math.inf, watch: Callable[[], None] = lambda: None) -> Child:
        """For a caller whose time limit is not to count the start of a process. It raises as `ask` does."""
        child = self.child or self.start()
        if not self._is_ready:
            self._hear(child, deadline=deadline, watch=watch)
            self._is_ready = True
        return child

    def ask(
        self,
        task: object,
        seconds: float,
        on_progress: Callable[..., None] = lambda *progress: None,
        watch: Callable[[], None] = lambda: None,
    ) -> Any:
        """The answer to a task. Whatever `children.answers` raises, the process has been killed."""
        deadline = time.monotonic() + seconds
        child = self.await_start(deadline, watch)
        child.send(task)
        answer, is_spent = self._hear(child, on_progress=on_progress, deadline=deadline, watch=watch)
        self._tasks_left -= 1
        if is_spent or not self._tasks_left:
            self.close()
        return answer

    def close(self) -> None:
        child, scratch, self.child, self._scratch = self.child, self._scratch, None, None
        if child:
            child.kill()
        if scratch:
            shutil.rmtree(scratch, ignore_errors=True)

    def _hear(self, child: Child, **terms: Any) -> Any:
        try:
            return next(answers([child], **terms))[1]
        except BaseException:
            self.close()  # it may still be at work
            raise


def _serve(parent: Parent, scratch: str | None, prepare: Callable[[], Perform]) -> None:
    if scratch:
        parent.before_exit = lambda: shutil.rmtree(scratch, ignore_errors=True)
    tempfile.tempdir = scratch
    perform = prepare()
    parent.answer(None)
    while True:
        parent.answer((perform(parent.receive(), parent.report), process_is_spent.is_set()))


def main() -> None:
    parent = Parent(Connection(int(sys.argv[-1])))
    _serve(parent, *parent.receive())
