"""The one supervisor of child processes, with tasks that misbehave on purpose."""

import os
import signal
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from axiscope.system.children import ChildDiedError, OverdueError
from axiscope.system.workers import WorkerProcess
from system.tasks import prepare

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture
def worker():
    with closing(WorkerProcess("test", 2, prepare)) as worker:
        worker.start(fork=True)
        yield worker


def test_a_process_reports_progress_and_is_replaced_after_its_lifetime(worker):
    heard = []
    first, second, third = (worker.ask(os.getpid, 60, lambda *progress: heard.append(progress)) for _ in range(3))
    assert first == second != third
    assert heard == [("started", 1)] * 3


@pytest.mark.parametrize(
    ("task", "cause"), [(partial(os._exit, 3), "exit code 3"), (partial(signal.raise_signal, signal.SIGKILL), "Killed")]
)
def test_a_death_names_its_cause(worker, task, cause):
    with pytest.raises(ChildDiedError, match=cause):
        worker.ask(task, 60)
    assert not worker.is_alive


def test_an_overdue_process_is_killed_and_its_files_are_deleted(worker):
    child, scratch = worker.child, Path(worker.ask(tempfile.mkdtemp, 60))
    assert scratch.is_dir()
    with pytest.raises(OverdueError):
        worker.ask(partial(time.sleep, 60), 0.1)
    assert child.has_ended() and not scratch.exists()


def test_a_busy_process_ends_when_its_parent_has_gone(worker):
    scratch = Path(worker.ask(tempfile.mkdtemp, 60))
    worker.child.send(partial(time.sleep, 600))
    worker.child.connection.close()
    assert worker.child.has_ended(60) and not scratch.exists()
