"""Whatever happens to the files that builds leave in the data folder, the next build gives the right numbers."""

import contextlib
import errno
import os
import resource
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from axiscope import AxiscopeError, Target
from axiscope.codegen import host
from axiscope.runtime.mpi import launcher
from axiscope.targets.records import save_record
from cuda.stand_in import install
from programs import plan, script

MATMUL = script("return R.matmul(x, w)", x=(15, 7), w=(7, 20))
X, W = (np.random.default_rng(0).integers(-9, 9, shape).astype("float32") for shape in ((15, 7), (7, 20)))


def become_a_folder(path):
    path.unlink()
    (path / "inside").mkdir(parents=True)


def become_a_loop(path):
    path.unlink()
    path.symlink_to(path)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0x80
    path.write_bytes(content)


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "flipped": flip_a_bit,
    "garbage": lambda path: path.write_bytes(b"[" * 100_000),
    "folder": become_a_folder,
    "loop": become_a_loop,
    "deleted": Path.unlink,
}


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    plan(MATMUL, 1).build(threads=1)({"x": X, "w": W})  # the thread pool is compiled once in a process
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(tmp_path))
    return tmp_path


@pytest.fixture
def compiles(monkeypatch):
    """Builds and runs a matmul, checks it against NumPy, and says how many CPU kernels that compiled."""
    compiled, optimize = [], host.optimized
    monkeypatch.setattr(host, "optimized", lambda *arguments: compiled.append(1) or optimize(*arguments))

    def build(target="llvm"):
        compiled.clear()
        with plan(MATMUL, 1, devices={"*": target}).build(threads=1) as run:
            np.testing.assert_array_equal(run({"x": X, "w": W})[0], X @ W)
        return len(compiled)

    return build


@contextlib.contextmanager
def full_disk():
    """A write stops after a few bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (16, limits[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(sys, "dont_write_bytecode", True)  # Python would keep the stump
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@contextlib.contextmanager
def read_only_disk():
    """Permissions would not stop root."""

    def refuse(*arguments, **keywords):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    with pytest.MonkeyPatch.context() as patch:
        for name in ("mkdir", "utime", "replace", "unlink", "symlink"):
            patch.setattr(os, name, refuse)
        for name in ("touch", "write_bytes"):
            patch.setattr(Path, name, refuse)
        yield


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_kernel_is_rebuilt_and_stored_again(data, compiles, damage):
    assert (compiles(), compiles()) == (2, 0)
    DAMAGE[damage](min((data / "kernels").iterdir()))
    assert (compiles(), compiles()) == (1, 0)
    assert [path.suffix for path in (data / "kernels").iterdir()] == [".o", ".o"]


def test_a_sound_object_under_another_name_is_not_run(data, compiles):
    compiles()
    shutil.copy(*(data / "kernels").iterdir())
    assert (compiles(), compiles()) == (1, 0)


def test_a_file_in_place_of_the_cache_is_left_alone(data, compiles):
    (data / "kernels").write_text("mine")
    assert (compiles(), compiles()) == (2, 2)
    assert (data / "kernels").read_text() == "mine"


@pytest.mark.parametrize("trouble", [full_disk, read_only_disk])
def test_a_disk_that_takes_nothing_only_costs_compiles(data, compiles, trouble):
    with trouble():
        assert (compiles(), compiles()) == (2, 2)
    assert not list(data.glob("kernels/*"))
    compiles()
    with trouble():
        assert compiles() == 0


@pytest.mark.parametrize("step", ["read_bytes", "write_bytes", "replace"])
def test_eviction_at_any_point_of_a_build(data, compiles, monkeypatch, step):
    compiles()
    min((data / "kernels").iterdir()).unlink()  # so the build has a hit and a miss
    method = getattr(Path, step)

    def and_evict(path, *arguments):
        try:
            return method(path, *arguments)
        finally:
            shutil.rmtree(data / "kernels", ignore_errors=True)

    with monkeypatch.context() as patch:
        patch.setattr(Path, step, and_evict)
        assert compiles() >= 1
    assert compiles() >= 1 and compiles() == 0


def test_a_hit_counts_as_a_use(data, compiles):
    compiles()
    paths = list((data / "kernels").iterdir())
    made = min(path.stat().st_mtime for path in paths)
    for path in paths:
        os.utime(path, (0, 0))
    assert compiles() == 0 and all(path.stat().st_mtime >= made for path in paths)


def record_for(target):
    """Stores the default schedule as if the tuner had found it."""
    planned = plan(MATMUL, 1, devices={"*": target})
    launch = planned.builder().executable().launches[-1]
    schedule = Target(target).backend.implementations["tiled"](launch.workload)
    save_record(Target(target), launch.workload, schedule.trace, 1.0, 2.0)


def is_tuned(target):
    return plan(MATMUL, 1, devices={"*": target}).builder().executable().launches[-1].implementation == "tuned"


@pytest.mark.parametrize("target", ["llvm", "cuda", "vulkan"])
def test_a_damaged_record_is_passed_over_and_replaced(data, compiles, monkeypatch, target):
    if target == "cuda":
        install(monkeypatch)
    for damage in DAMAGE.values():
        record_for(target)
        assert is_tuned(target)
        damage(*data.glob("tuning/*/*"))
        assert not is_tuned(target)
    compiles(target)
    assert target == "llvm" or not (data / "kernels").exists()  # a GPU's kernels are cached only by its driver


@pytest.mark.parametrize("trouble", [full_disk, read_only_disk])
def test_a_record_that_cannot_be_saved_leaves_the_old_one(data, trouble):
    record_for("llvm")
    with pytest.raises(AxiscopeError, match="record cannot be saved"), trouble():
        record_for("llvm")
    assert is_tuned("llvm") and len(list(data.glob("tuning/*/*"))) == 1


@pytest.mark.skipif(not list(Path("/usr/lib").glob("*/libmpich.so.12")), reason="only Debian's MPICH needs the link")
def test_the_link_to_mpich_is_made_again(data):
    with read_only_disk(), pytest.raises(AxiscopeError, match=r"cannot make the link .*Read-only"):
        launcher._library_path()
    launcher._library_path()
    (link,) = (data / "mpich").iterdir()
    library = link.readlink()
    for replace in (lambda: link.write_text("restored as a file"), lambda: link.symlink_to(data / "another machine")):
        link.unlink()
        replace()
        launcher._library_path()
        assert link.readlink() == library
    with read_only_disk():
        assert launcher._library_path()["LD_LIBRARY_PATH"].endswith(str(link.parent))
