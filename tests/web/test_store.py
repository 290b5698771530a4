"""Data folders of other releases, and backups.

`stores/format-1` is a data folder as the first release wrote it, and `stores/format-1.json` is what that release
answered for its links and jobs. It must always open: edit neither to follow the code.
"""

import io
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope_web.backup import back_up
from axiscope_web.storage.store import ROW_BYTES, Database
from huggingface.hubs import running_hub
from web.cases import TINY_LLAMA, mlp_inputs, mlp_output, problem

FORMAT_1 = Path(__file__).parent / "stores" / "format-1"
ANSWERS = json.loads(FORMAT_1.with_suffix(".json").read_bytes())
LINKS, JOBS = ANSWERS["links"], ANSWERS["jobs"]
MANUAL = Path(__file__).parents[2] / "docs" / "guides" / "deployment.md"


@pytest.fixture
def old_folder(data_directory, tmp_path):
    shutil.copytree(FORMAT_1, data_directory)
    with running_hub(tmp_path / "hub") as hub:
        for branch in ("main", "v1"):
            hub.push("org/tiny-llama", {"config.json": json.dumps(TINY_LLAMA).encode()}, branch)
        yield data_directory


def assert_links_open_and_plan(client):
    for name, link in LINKS.items():
        assert client.get(f"/s/{link['id']}").status_code == 200
        document = client.get(f"/api/v1/links/{link['id']}").json
        assert json.dumps(document) == json.dumps(link["document"])
        plan = client.post("/api/v1/plan", json=document["request"]).json
        if "line" in link:
            assert plan["line"] == link["line"]
            continue
        weights = {weight: plan["tensors"][weight]["placement"] for weight in link["plan"]["weights"]}
        collectives = [[collective["kind"], collective["sent_bytes"]] for collective in plan["collectives"]]
        assert {"weights": weights, "collectives": collectives} == link["plan"], name


def test_the_links_of_format_1_open_and_plan_as_they_did(old_folder, client):
    assert_links_open_and_plan(client)


def test_the_jobs_of_format_1_open(old_folder, client):
    for job in JOBS.values():
        assert client.get(f"/api/v1/jobs/{job['id']}").json.items() >= job.items()
    run, tune = (f"/api/v1/jobs/{JOBS[name]['id']}" for name in ("run", "tune"))
    for path in (f"{run}/timeline", f"{run}/trace", f"{tune}/best-so-far", f"{tune}/roofline"):
        assert client.get(path).status_code == 200
    with client.get(f"{run}/outputs") as response:
        np.testing.assert_allclose(np.load(io.BytesIO(response.data))["y"], mlp_output(**mlp_inputs()), atol=1e-4)


def test_a_newer_store_is_refused_and_left_alone(tmp_path):
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        database.execute("PRAGMA user_version = 99")
    before = (tmp_path / "store.sqlite3").read_bytes()
    with pytest.raises(AxiscopeError, match=r"has format 99.*Upgrade Axiscope"):
        Database(tmp_path)
    assert (tmp_path / "store.sqlite3").read_bytes() == before


def test_a_damaged_store_is_refused_and_left_alone(tmp_path):
    (tmp_path / "store.sqlite3").write_text("not a database " * 100)
    with pytest.raises(AxiscopeError, match=r"store\.sqlite3.*not a database"):
        Database(tmp_path)
    assert (tmp_path / "store.sqlite3").read_text() == "not a database " * 100


def test_writes_that_share_a_commit_are_acknowledged_only_if_stored(tmp_path):
    store = Database(tmp_path)
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        database.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON links WHEN NEW.document LIKE '%: 40}' "
            "BEGIN SELECT RAISE(ABORT, 'a fault'); END"
        )
        with ThreadPoolExecutor(16) as pool:
            writes = [pool.submit(store.add_link, {"n": number}) for number in range(80)]
        stored = dict(database.execute("SELECT id, document FROM links"))
    assert writes[40].exception()
    assert len(stored) >= 64
    assert stored == {write.result(): f'{{"n": {n}}}' for n, write in enumerate(writes) if not write.exception()}


def follow_manual(heading, folder):
    """Run the commands under a heading, in a folder that stands for the user's own."""
    commands = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", MANUAL.read_text(), re.DOTALL | re.MULTILINE)[1]
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(["sh", "-ec", commands], cwd=folder, env=os.environ | {"PATH": path}, check=True)


def test_the_manual_backs_up_and_restores(old_folder, open_client, tmp_path):
    record = old_folder / "tuning" / "llvm-workload" / "hardware.json"
    record.parent.mkdir(parents=True)
    record.write_text("{}")
    follow_manual("Backing up", tmp_path)
    for path in (old_folder / "store.sqlite3", record, *(old_folder / "uploads").iterdir()):
        path.write_text("lost")
    follow_manual("Restoring", tmp_path)
    client = open_client()
    assert_links_open_and_plan(client)
    assert record.read_text() == "{}"
    assert "Run it again" in problem(client.get(f"/api/v1/jobs/{JOBS['run']['id']}/outputs"), 404)


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("other")], ids=["missing", "changed"])
def test_a_backup_names_a_damaged_upload_and_keeps_the_rest(old_folder, tmp_path, damage):
    lost, kept = (
        LINKS[f"uploaded {kind}"]["document"]["request"]["program"]["upload"] for kind in ("script", "ONNX file")
    )
    damage(old_folder / "uploads" / lost)
    assert back_up(old_folder, tmp_path / "backup") == [lost]
    assert (tmp_path / "backup" / "uploads" / kept).read_bytes() == (FORMAT_1 / "uploads" / kept).read_bytes()


def test_a_backup_of_nothing_or_over_something_is_refused(old_folder, tmp_path):
    with pytest.raises(AxiscopeError, match="There is no store"):
        back_up(tmp_path / "mistyped", tmp_path / "backup")
    with pytest.raises(AxiscopeError, match="exists"):
        back_up(old_folder, old_folder / "uploads")
    assert not (tmp_path / "mistyped").exists()
    assert not (tmp_path / "backup").exists()


def test_servers_that_write_at_once_fill_the_quota_exactly(tmp_path):
    stores, quota = [Database(tmp_path), Database(tmp_path)], 25 * (len('{"n": 100}') + ROW_BYTES)
    with ThreadPoolExecutor(16) as pool:
        ids = list(pool.map(lambda number: stores[number % 2].add_link({"n": number}, quota), range(100, 160)))
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as database:
        stored = {link_id for (link_id,) in database.execute("SELECT id FROM links")}
    assert len(stored) == 25 and stored == set(ids) - {None}


def test_the_links_of_format_1_count_and_stay(old_folder, open_client):
    client = open_client(max_link_disk_bytes=1000)
    assert client.post("/api/v1/links", json={"request": {"program": {"source": ""}}}).status_code == 507
    assert_links_open_and_plan(client)
