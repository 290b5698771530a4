"""The manual's examples run: every Python block, and every shell block that calls `axiscope` or `curl`.

A page's examples run in order, in a folder that has the `model.onnx`, `request.json` and `in.npz` that pages take for
granted. A comment on the line above a block, which does not show when rendered, changes that:

    <!-- not run: WHY -->       It needs what a test cannot have, such as Docker or a cluster.
    <!-- downloads: WHAT -->    It runs only with DOCS_DOWNLOADS=1, since it fetches a model's weights.
"""

import contextlib
import functools
import json
import os
import re
import shutil

import numpy as np
import onnx
import pytest

from axiscope import AxiscopeError
from docs.pages import PAGES, ROOT, blocks
from docs.reader import Reader, is_example
from web.servers import Server

MOST_MARKED = 0.4  # of all examples
SLOW_PAGES = (
    "search.md",
    "training.md",
    "running.md",
    "tuning.md",
    "sharding.md",
    "serving.md",
    "layouts.md",
    "tutorial.md",
)


def is_followed(block):
    is_allowed = not block.mark or (block.mark.startswith("downloads:") and os.environ.get("DOCS_DOWNLOADS") == "1")
    return is_example(block) and is_allowed


def examples(page):
    return list(filter(is_followed, blocks(page.read_text())))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """Not the session's, where tuning records would change the kernels of other tests."""
    return tmp_path_factory.mktemp("docs")


@pytest.fixture(scope="module")
def find_server(data_directory):
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda: stack.enter_context(Server(data_directory)).url)


@pytest.fixture
def follow(tmp_path, monkeypatch, data_directory, find_server):
    folder = tmp_path / "reader"
    folder.mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setenv("AXISCOPE_DATA_DIR", str(data_directory))
    write_given_files(folder)

    def follow(page):
        reader = Reader(page, tmp_path / "tools", find_server)
        for block in examples(page):
            reader.follow(block)

    yield follow
    shutil.rmtree(data_directory / "tuning", ignore_errors=True)


def write_given_files(folder):
    """A small BERT with sizes of its own, and a request for the example `mlp` with its input."""
    model = onnx.load(ROOT / "tests" / "models" / "bert.onnx")
    for tensor in model.graph.input:
        tensor.type.tensor_type.shape.dim[1].dim_value = 16
    onnx.save(model, folder / "model.onnx")
    (folder / "request.json").write_text(json.dumps({"program": {"example": "mlp"}}))
    np.savez(folder / "in.npz", x=np.ones((128, 512), "float32"))


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=[pytest.mark.long] * (page.name in SLOW_PAGES)) for page in filter(examples, PAGES)],
    ids=lambda page: page.name,
)
def test_examples_run(page, follow):
    shell = "".join(block.code for block in examples(page) if block.language != "python")
    if missing := [name for name in ("curl", "jq") if f"{name} " in shell and not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    try:
        follow(page)
    except (AssertionError, AxiscopeError) as error:
        if re.search(r"hub\W+cannot\W+be\W+reached", str(error)):
            pytest.skip("the Hugging Face hub cannot be reached")
        raise


def test_marks_give_a_reason_and_are_few():
    marks = [block.mark for page in PAGES for block in blocks(page.read_text()) if is_example(block)]
    assert [mark for mark in marks if not re.fullmatch(r"((not run|downloads): \S.*)?", mark)] == []
    assert sum(map(bool, marks)) <= MOST_MARKED * len(marks)


@pytest.mark.parametrize(
    ("language", "code", "message"),
    [
        ("python", "assert 1 == 2, 'untrue'", "untrue"),
        ("sh", "axiscope serve\naxiscope devices", "Mark this block"),
        ("sh", "uname\naxiscope devices", "uname: command not found"),
        ("sh", "echo $(curl -s http://127.0.0.1:8000/api/v1/nothing | cat)", "404"),
    ],
)
def test_a_wrong_example_fails(follow, tmp_path, language, code, message):
    page = tmp_path / "page.md"
    page.write_text(f"1. A step:\n\n   ```{language}\n{code}\n   ```\n")
    with pytest.raises(AssertionError, match=message):
        follow(page)
