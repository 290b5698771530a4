"""Fixtures for every test: a data folder that is not the user's, and a real server."""

import os
from collections import Counter

import pytest

from web.servers import Server


@pytest.fixture(scope="session", autouse=True)
def session_data_directory(tmp_path_factory):
    """One folder for the whole session, so that tests share compiled kernels. The user's settings do not apply."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AXISCOPE_")]:
            patch.delenv(name)
        directory = tmp_path_factory.mktemp("data")
        patch.setenv("AXISCOPE_DATA_DIR", str(directory))
        yield directory


@pytest.fixture(scope="session")
def server(session_data_directory):
    """The base URL of a real `axiscope serve` on loopback."""
    with Server(session_data_directory) as running:
        yield running.url


def pytest_addoption(parser):
    parser.addoption("--rewrite-golden", action="store_true", help="record the files of tests/golden again")


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    seen = Counter()
    for item in items:
        if sampled := item.get_closest_marker("sampled"):
            if seen[item.function] % sampled.args[0]:
                item.add_marker("long")
            seen[item.function] += 1
