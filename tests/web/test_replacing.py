"""A file that is written for a user takes the old one's place only when it is complete."""

import os
import resource
import stat
from contextlib import contextmanager

import pytest
from typer.testing import CliRunner

from axiscope.system.storage import replacing
from axiscope_cli.commands import commands
from huggingface.cases import CHECKPOINTS
from programs import script


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "run --outputs out.npz",
        "run --trace out.json",
        "export --format markdown -o out.md",
        "draw -o out.svg",
        "search -o out.json",
    ],
)
def test_a_write_that_fails_is_named_and_leaves_the_old_file(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name, *options, file = command.split()
    (tmp_path / "model.relax").write_text(script("y = R.matmul(x, w)\nreturn y", x=(4, 4), w=(4, 4)))
    (tmp_path / file).write_text("precious")
    before = contents(tmp_path)
    with files_of_at_most(20):
        result = CliRunner().invoke(commands, [name, "model.relax", *options, file])
    assert result.exit_code == 1 and f"error: {file}: File too large." in result.stderr
    assert contents(tmp_path) == before


def test_shards_are_replaced_all_or_none(tmp_path):
    command = ["shard", str(CHECKPOINTS / "llama"), "--mesh", "tp=2", "-o", str(tmp_path)]
    assert CliRunner().invoke(commands, command).exit_code == 0
    (second := tmp_path / "worker-00001-of-00002.safetensors").unlink()
    before = contents(tmp_path)
    second.mkdir()
    result = CliRunner().invoke(commands, [*command, "--dtype", "float16"])
    second.rmdir()
    assert result.exit_code == 1 and f"{second} cannot be written" in result.stderr
    assert contents(tmp_path) == before


def test_a_link_and_the_permissions_stay(tmp_path):
    (file := tmp_path / "file").touch(0o640)
    (link := tmp_path / "link").symlink_to(file)
    with replacing(link) as draft:
        draft.write_text("new")
    assert (link.is_symlink(), file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, "new", 0o640)


def test_a_device_and_an_open_descriptor_are_written_to(tmp_path):
    with (tmp_path / "captured").open("w+") as captured:
        for path in (tmp_path / os.devnull, tmp_path / f"/dev/fd/{captured.fileno()}"):
            with replacing(path) as draft:
                assert draft == path
                draft.write_text("new")
        assert captured.read() == "new"
