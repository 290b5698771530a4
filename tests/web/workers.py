"""Finds and kills real workers, and stands in for one."""

import os
import pickle
import signal
from contextlib import suppress

import psutil

from axiscope_web.workers.worker_loop import attempt


def workers():
    """The living processes that do jobs and listings for the apps in this process."""
    found = []
    for child in psutil.Process().children():
        with suppress(psutil.NoSuchProcess):
            found += [child] if "axiscope-worker" in child.cmdline() else []
    return found


def kill(pid):
    """Returns once it is dead, and leaves its exit code for the server to collect."""
    os.kill(pid, signal.SIGKILL)
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)


class WorkerInProcess:
    """A process would cost each test a second, and would not see its patches."""

    is_alive = True

    def __init__(self, *_):
        pass

    def run(self, task, *_):
        outcome = attempt(pickle.loads(pickle.dumps(task)), None)
        if isinstance(outcome, Exception):
            print(getattr(outcome, "traceback", ""))
            raise outcome
        return outcome

    def close(self):
        pass
