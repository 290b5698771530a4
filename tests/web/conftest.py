import pickle

import pytest

from axiscope_web import answers, planners
from axiscope_web.app import create_app
from axiscope_web.recent import Recent
from axiscope_web.service import Service
from axiscope_web.settings import Settings
from axiscope_web.worker_loop import attempt


class PlannerInProcess:
    """Stands in for a planner's process, which would cost each test a second, and would not see its patches."""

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


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty data folder for this test alone."""
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def open_client(data_directory, monkeypatch):
    """Makes clients, each of a new app in this process, all on one data folder."""
    services = []
    monkeypatch.setattr(answers, "_plans", Recent(answers.KEPT_PLANS))

    def open_client(loopback=True, real_planners=False, **settings):
        with monkeypatch.context() as patch:
            if not real_planners:
                patch.setattr(planners, "Worker", PlannerInProcess)
            services.append(Service(Settings(**settings)))
        app = create_app(services[-1], loopback=loopback)
        return app.test_client()

    yield open_client
    for service in services:
        service.close()


@pytest.fixture
def client(open_client):
    return open_client()
