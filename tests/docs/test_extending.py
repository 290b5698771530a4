"""The patch and the package of docs/guides/extending.md, which cannot simply be run."""

import tomllib

import axiscope
from axiscope.targets import registry
from docs.pages import ROOT, blocks
from programs import assert_right, plan, script

BLOCKS = blocks((ROOT / "docs" / "guides" / "extending.md").read_text())
CODE = {block.language: block.code for block in reversed(BLOCKS)}  # the first in each language


def test_each_edit_for_the_op_has_its_place():
    edits = [edit.splitlines() for edit in CODE["diff"].split("--- ")[1:]]
    assert len(edits) == 5
    for path, *lines in edits:
        (place,) = (line[1:] for line in lines if line.startswith(" "))
        assert (ROOT / path).read_text().splitlines().count(place) == 1, path


def test_the_target_runs_once_it_is_installed(tmp_path, monkeypatch, request):
    ((group, points),) = tomllib.loads(CODE["toml"])["project"]["entry-points"].items()
    package = tmp_path / "interpreter-1.0.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Metadata-Version: 2.1\nName: interpreter\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("\n".join([f"[{group}]", *map(" = ".join, points.items())]))
    (tmp_path / "interpreter.py").write_text(CODE["python"])
    monkeypatch.syspath_prepend(tmp_path)
    registry.registered.cache_clear()
    request.addfinalizer(registry.registered.cache_clear)

    source = script("x = R.take(table, ids, axis=0)\nreturn R.exp(R.matmul(x, w))", ids=(3,), table=(8, 4), w=(4, 6))
    planned = plan(source, 2, {"w": "S[0]"}, devices={"*": "interpreter"})
    assert {kernel["op"]: kernel["target"] for kernel in planned.kernels()}.items() >= {
        ("take", "llvm"),
        ("matmul", "interpreter"),
    }
    assert_right(planned)
    assert axiscope.Target("interpreter").backend.attached()[0]["name"] == "NumPy"
