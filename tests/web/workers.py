"""A stand-in for a worker's process, which would cost each test a second, and would not see its patches."""

import pickle

from axiscope_web.workers.worker_loop import attempt


class WorkerInProcess:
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
