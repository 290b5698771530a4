"""Uploads, and the limits on the disk that they and the caches take."""

import hashlib
import io
import os
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from axiscope_web.storage.caches import trim_caches
from web.cases import MLP, problem, upload


def send(client, content):
    return client.post("/api/v1/uploads", data={"file": (io.BytesIO(content), "file")})


def age(path, days):
    os.utime(path, (time.time() - days * 86_400,) * 2)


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


def test_sending_a_file_again_repairs_it(client, data_directory):
    path = data_directory / "uploads" / upload(client, b"content")
    path.write_bytes(b"cont")
    upload(client, b"content")
    assert path.read_bytes() == b"content"


def test_at_the_limit_only_a_new_file_is_refused(open_client):
    client = open_client(max_upload_disk_bytes=200)
    first = upload(client, b"a" * 100)
    upload(client, b"b" * 100)
    assert "200 (AXISCOPE_MAX_UPLOAD_DISK_BYTES)" in problem(send(client, b"c"), 507)
    assert upload(client, b"a" * 100) == first


def test_uploads_sent_together_do_not_pass_the_limit(open_client):
    clients = [open_client(max_upload_disk_bytes=300_000) for _ in range(2)]
    with ThreadPoolExecutor(8) as pool:
        responses = pool.map(lambda number: send(clients[number % 2], bytes([number]) * 100_000), range(8))
    assert sorted(response.status_code for response in responses) == [201] * 3 + [507] * 5


def test_only_old_uploads_with_no_link_make_room(open_client, data_directory):
    client = open_client(max_upload_disk_bytes=500)
    days = {b"linked": 40, b"sent again": 30, b"oldest": 20, b"old": 10, b"recent": 6}
    paths = {name: data_directory / "uploads" / upload(client, name.ljust(100)) for name in days}
    link = client.post("/api/v1/links", json={"request": {"program": {"upload": paths[b"linked"].name}}})
    assert link.status_code == 201
    for name, path in paths.items():
        age(path, days[name])
    upload(client, b"sent again".ljust(100))

    def deleted():
        return [name for name, path in paths.items() if not path.exists()]

    assert (send(client, bytes(201)).status_code, deleted()) == (507, [])
    assert (send(client, bytes(100)).status_code, deleted()) == (201, [b"oldest"])
    assert (send(client, bytes(99)).status_code, deleted()) == (201, [b"oldest", b"old"])
    assert (send(client, bytes(2)).status_code, deleted()) == (507, [b"oldest", b"old"])


def test_the_oldest_cached_files_go_first_and_nothing_else_does(tmp_path):
    names = [
        "store.sqlite3",
        "uploads/a",
        "tuning/b/c.json",
        "kernels/d.o",
        "outputs/e.npz",
        "kernels/f.o",
        "outputs/g",
    ]
    for number, name in enumerate(names):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(bytes(100))
        age(tmp_path / name, 10 - number)
    for limit, deleted in [(400, []), (399, names[3:4]), (200, names[3:5]), (1, names[3:])]:
        trim_caches(tmp_path, limit)
        assert [name for name in names if not (tmp_path / name).exists()] == deleted


def test_a_model_and_its_data_are_stored_as_one_archive_whatever_their_order(client, data_directory):
    def send_all(*names):
        files = [(io.BytesIO(name[-4:].encode()), name) for name in names]
        return client.post("/api/v1/uploads", data={"file": files})

    stored = send_all("net.onnx", "../naïve.data").json["id"]
    assert send_all("naïve.data", "net.onnx").json["id"] == stored
    with zipfile.ZipFile(data_directory / "uploads" / stored) as archive:
        assert {name: archive.read(name) for name in archive.namelist()} == {"net.onnx": b"onnx", "naïve.data": b"data"}
    assert "2 are models" in problem(send_all("a.onnx", "b.onnx"), 422)
    assert "a name of its own" in problem(send_all("a.onnx", "one/data", "two/data"), 422)
