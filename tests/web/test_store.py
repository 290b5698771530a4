"""Links, uploads and the store that keeps them."""

import errno
import hashlib
import io
import json
import re
import shutil
import sqlite3
from contextlib import closing

import pytest

from axiscope import AxiscopeError
from axiscope_web.store import Store
from web.cases import BROKEN, MLP, MLP_REQUEST, ORDERED_REQUEST, problem, upload

# A store as the first release wrote it. It must always open: do not edit it to follow the code.
FORMAT_1 = """
CREATE TABLE links (id TEXT PRIMARY KEY, created TEXT DEFAULT CURRENT_TIMESTAMP, document TEXT NOT NULL);
CREATE TABLE jobs (id TEXT PRIMARY KEY, created TEXT DEFAULT CURRENT_TIMESTAMP, document TEXT NOT NULL);
PRAGMA user_version = 1;
"""


def share(client, request, **more):
    link = client.post("/api/v1/links", json={"request": request, **more})
    assert link.status_code == 201, link.json
    return link


def test_a_link_returns_its_document_in_order(client):
    view = {"tab": "axes", "open": ["</script>", "层'; DROP TABLE links; --"], "a": None}
    link = share(client, ORDERED_REQUEST, view=view)
    assert re.fullmatch("[0-9a-f]{32}", link.json["id"])
    assert link.json["url"] == f"http://localhost/s/{link.json['id']}"
    assert json.dumps(client.get(link.location).json) == json.dumps({"request": ORDERED_REQUEST, "view": view})
    page = client.get(link.json["url"])
    assert (page.status_code, page.text) == (200, client.get("/").text)


def test_an_id_does_not_follow_from_the_content(client):
    assert share(client, MLP_REQUEST).json["id"] != share(client, MLP_REQUEST).json["id"]


def test_a_script_with_an_error_can_be_shared(client):
    request = {"program": {"source": BROKEN}}
    assert client.get(share(client, request).location).json == {"request": request, "view": {}}


def test_an_unknown_link(client):
    assert problem(client.get("/api/v1/links/nothing"), 404)
    page = client.get("/s/nothing")
    assert (page.status_code, page.mimetype) == (404, "text/html")


@pytest.mark.parametrize("changes", [{}, {"shard": {}}, {"hardware": "a100"}, {"mesh": None}], ids=str)
def test_a_link_to_an_example_stores_its_content(client, changes):
    examples = {example["name"]: example for example in client.get("/api/v1/examples").json["examples"]}
    for example in (examples[name] for name in ("mlp", "pipeline", "gpt2")):
        request = {"program": {"example": example["name"]}} | changes
        stored = client.get(share(client, request).location).json["request"]
        assert stored["program"] == example["request"]["program"]
        assert client.post("/api/v1/plan", json=stored).json == client.post("/api/v1/plan", json=request).json


@pytest.mark.parametrize("program", [{"example": "no-such-example"}, {"upload": "0" * 64}], ids=str)
def test_a_link_to_nothing_is_refused(client, program):
    (name,) = program.values()
    assert name in problem(client.post("/api/v1/links", json={"request": {"program": program}}), 422)


def test_an_upload_is_named_by_its_content(client, data_directory):
    content = MLP.encode()
    response = client.post("/api/v1/uploads", data={"file": (io.BytesIO(content), "../naïve.py")})
    digest = hashlib.sha256(content).hexdigest()
    assert response.json == {"id": digest, "name": "../naïve.py", "bytes": len(content)}
    assert upload(client, content, "again.py") == digest
    assert {path.name: path.read_bytes() for path in (data_directory / "uploads").iterdir()} == {digest: content}
    assert client.post("/api/v1/plan", json={"program": {"upload": digest}}).json["outputs"] == ["y"]


@pytest.mark.parametrize("form", [{}, {"file": "text, not a file"}], ids=str)
def test_an_upload_needs_a_file(client, form):
    assert "multipart field `file`" in problem(client.post("/api/v1/uploads", data=form), 422)


def test_an_upload_that_fills_the_disk_leaves_nothing(client, data_directory, monkeypatch):
    def fill_disk(source, target):
        target.write(source.read(10))
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(shutil, "copyfileobj", fill_disk)
    response = client.post("/api/v1/uploads", data={"file": (io.BytesIO(MLP.encode()), "mlp.py")})
    assert "disk is full" in problem(response, 507)
    assert list((data_directory / "uploads").iterdir()) == []


def test_a_format_1_store_opens(open_client, data_directory):
    data_directory.mkdir()
    with closing(sqlite3.connect(data_directory / "store.sqlite3")) as database, database:
        database.executescript(FORMAT_1)
        document = json.dumps({"request": ORDERED_REQUEST, "view": {}})
        database.execute("INSERT INTO links (id, document) VALUES ('old', ?)", (document,))
        job = {"id": "old", "kind": "run", "state": "done", "progress": 1, "stage": "Done", "error": None}
        job["result"] = {"matches": True, "max_error": 0.0, "outputs": []}
        database.execute("INSERT INTO jobs (id, document) VALUES ('old', ?)", (json.dumps(job),))
    client = open_client()
    request = client.get("/api/v1/links/old").json["request"]
    assert client.post("/api/v1/plan", json=request).json["tensors"]["up"]["local_shape"] == [16, 6]
    assert client.get("/api/v1/jobs/old").json == job
    assert "Run it again" in problem(client.get("/api/v1/jobs/old/timeline"), 404)


def test_a_newer_store_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.sqlite3").read_bytes()
    with pytest.raises(AxiscopeError, match=r"has format 99.*Upgrade Axiscope"):
        Store(tmp_path)
    assert (tmp_path / "store.sqlite3").read_bytes() == before


def test_a_damaged_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite3").write_text("not a database " * 100)
    with pytest.raises(AxiscopeError, match=r"store\.sqlite3.*not a database"):
        Store(tmp_path)
    assert (tmp_path / "store.sqlite3").read_text() == "not a database " * 100
