"""A real server on a disk that is really full: a small tmpfs, mounted where only this test's processes see it."""

import os
import resource
import shutil
import subprocess
from pathlib import Path

import pytest

from web.cases import MLP, MLP_REQUEST
from web.servers import Server, descendants


@pytest.fixture
def disk(tmp_path):
    """The command that enters the mount's namespace, and the mount's path from outside it."""
    if shutil.which("unshare") is None:
        pytest.skip("needs Linux's namespaces")
    script = 'mount -t tmpfs -o size=1m,nr_inodes=40 none "$0" && echo mounted && cat'
    command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this user may not mount a tmpfs")
        enter = ["nsenter", "--target", str(holder.pid), "--user", "--mount", "--preserve-credentials"]
        yield enter, Path(f"/proc/{holder.pid}/root{tmp_path}")


def test_a_full_disk_loses_no_link_and_still_serves(disk, tmp_path):
    enter, mount = disk
    links = {}

    def share(server, request):
        document = {"request": request, "view": {"title": f"{len(links)}" * 5000}}
        status, answer = server.call("POST", "/api/v1/links", document)
        if status == 201:
            links[answer["id"]] = document
        else:
            assert (status, answer["detail"]) == (507, "The server's disk is full, so nothing was stored.")
        return status == 201

    def assert_links_open(server):
        for link_id, document in links.items():
            assert server.call("GET", f"/api/v1/links/{link_id}") == (200, document)
        assert server.call("POST", "/api/v1/plan", document["request"])[1].get("outputs") == ["y"]

    with Server(tmp_path / "data", prefix=enter) as server:
        _, upload = server.upload(MLP.encode())
        request = MLP_REQUEST | {"program": {"upload": upload["id"]}}
        assert server.upload(bytes(2 << 20))[0] == 507
        assert [path.name for path in (mount / "data" / "uploads").iterdir()] == [upload["id"]]
        (mount / "ballast").write_bytes(bytes(shutil.disk_usage(mount).free - 80_000))
        while share(server, request):  # the last one runs out of room in mid-write
            pass
        assert len(links) > 3
        (mount / "last").write_bytes(bytes(shutil.disk_usage(mount).free))
        assert not share(server, request)
        assert server.call("POST", "/api/v1/jobs", {"kind": "run", "request": request})[0] == 507
        assert_links_open(server)
        server.kill()

    # Now no file at all can be written, as when the temporary folder and the log are on that disk too.
    with Server(tmp_path / "data", prefix=[*enter, "prlimit", "--fsize=0:"]) as server:
        assert_links_open(server)
        (web_process,), *_ = descendants(server.process.pid)
        resource.prlimit(web_process, resource.RLIMIT_FSIZE, resource.getrlimit(resource.RLIMIT_FSIZE))
        assert not share(server, request)
        (mount / "ballast").unlink()
        empty = [mount / f"empty-{number}" for number in range(os.statvfs(mount).f_favail)]
        for path in empty:
            path.touch()
        assert not share(server, request)  # there are bytes, but no inodes
        for path in empty:
            path.unlink()
        assert share(server, request)
        assert server.upload(b"more")[0] == 201
        assert_links_open(server)
