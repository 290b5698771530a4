import pytest


@pytest.fixture(autouse=True)
def data_directory(tmp_path, monkeypatch):
    """Not the session's, where a stored profile would change `host` for other tests."""
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"
