import pytest

from axiscope_web.app import create_app
from axiscope_web.service import Service
from axiscope_web.settings import Settings
from axiscope_web.workers import answers, planners
from axiscope_web.workers.recent import Recent
from web.workers import WorkerInProcess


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
                patch.setattr(planners, "Worker", WorkerInProcess)
            services.append(Service(Settings(**settings)))
        app = create_app(services[-1], loopback=loopback)
        return app.test_client()

    yield open_client
    for service in services:
        service.close()


@pytest.fixture
def client(open_client):
    return open_client()
