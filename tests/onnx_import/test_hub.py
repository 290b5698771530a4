"""ONNX files from the hub, with the real client against a stand-in on loopback."""

import huggingface_hub
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.hub import fetch_onnx
from huggingface.hubs import running_hub


@pytest.fixture(autouse=True)
def hub(tmp_path):
    with running_hub(tmp_path) as hub:
        hub.push("org/both", {"onnx/model.onnx": b"nested", "model.onnx": b"top"})
        hub.push("org/both", {"onnx/model.onnx": b"second version"}, "v2")
        hub.push("org/flat", {"model.onnx": b"flat"})
        hub.push("org/empty", {})
        yield


def test_the_file_and_the_revision_are_chosen():
    assert fetch_onnx("org/both").read_bytes() == b"nested"
    assert fetch_onnx("org/flat").read_bytes() == b"flat"
    assert fetch_onnx("org/both", "model.onnx").read_bytes() == b"top"
    assert fetch_onnx("org/both", None, "v2").read_bytes() == b"second version"


def test_offline_the_cache_serves(monkeypatch):
    fetch_onnx("org/flat")
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert fetch_onnx("org/flat").read_bytes() == b"flat"
    with pytest.raises(AxiscopeError, match="the hub cannot be reached"):
        fetch_onnx("org/both")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("org/empty",), "has no `onnx/model.onnx` and no `model.onnx`"),
        (("org/flat", "other.onnx"), "has no `other.onnx`"),
        (("org/gated",), "it is gated"),
        (("org/unknown",), "no such repository"),
        (("org/both", None, "v9"), "no revision `v9`"),
        (("org/blocked",), "HTTP status 403"),
        *(((repo,), "not a hub id") for repo in ("", "a/b/c", "../x", "org/a b", "org/x\n", "org/x?y")),
        *((("org/both", file), "not the path of an ONNX file") for file in ("../m.onnx", "/m.onnx", "config.json", "")),
        *((("org/both", None, revision), "not a revision") for revision in ("..", "a/../b", "")),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(AxiscopeError, match=message):
        fetch_onnx(*arguments)
