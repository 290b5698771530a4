import pytest

from axiscope_web.app import create_app
from axiscope_web.service import Service
from axiscope_web.settings import Settings


@pytest.fixture
def data_directory(tmp_path, monkeypatch):
    """An empty data folder for this test alone."""
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture
def open_client(data_directory):
    """Makes clients, each of a new app in this process, all on one data folder."""
    services = []

    def open_client(loopback=True, **settings):
        services.append(Service(Settings(**settings)))
        app = create_app(services[-1], loopback=loopback)
        return app.test_client()

    yield open_client
    for service in services:
        service.close()


@pytest.fixture
def client(open_client):
    return open_client()
