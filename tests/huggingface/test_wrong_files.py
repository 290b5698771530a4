"""What a failed download leaves in a file's place is named for what it is, and no file leads to another's path."""

import json

import onnx
import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.system.storage import upload_path
from huggingface.cases import CHECKPOINTS, copy_of, program_of, uploaded
from huggingface.hubs import running_hub

WRONG = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\r\noid sha256:4d7a\r\nsize 12345\r\n",
    "HTML page": b"\xef\xbb\xbf\n\n<!-- served by a proxy -->\n<!DOCTYPE html>\n<html><body>Sign in</body></html>",
    "error message": b"Entry not found",
    "ONNX.*truncated": (CHECKPOINTS.parents[1] / "models/bert.onnx").read_bytes()[:3000],
}
every_wrong_file = pytest.mark.parametrize(("words", "content"), WRONG.items(), ids=WRONG)


@pytest.fixture(scope="module")
def hub(tmp_path_factory):
    with running_hub(tmp_path_factory.mktemp("cache")) as hub:
        yield hub


def assert_refused(program, words):
    """By the time that its weights and its tokenizer are read."""
    with pytest.raises(AxiscopeError, match=words):
        opened = program_of({}, **program)
        for read in opened.stored.values():
            read()
        opened.model.encode("a cat")


@every_wrong_file
def test_alone(words, content, tmp_path):
    assert_refused(uploaded(content), words)
    assert_refused({"source": content.decode(errors="replace")}, words)
    for name in ("model.py", "model.onnx", "config.json", "model.safetensors"):
        (tmp_path / name).write_bytes(content)
        assert_refused({"path": str(tmp_path / name)}, words)


@every_wrong_file
@pytest.mark.parametrize(
    "name", ["config.json", "model.safetensors.index.json", "model-00002-of-00002.safetensors", "tokenizer.json"]
)
def test_in_a_checkpoint(name, words, content, tmp_path, hub):
    folder = copy_of("llama", tmp_path)
    (folder / name).write_bytes(content)
    hub.push("org/model", {path.name: path.read_bytes() for path in folder.iterdir()})
    for program in ({"path": str(folder)}, {"hub": "org/model"}):
        assert_refused(program, f"{name}.*{words}")


@every_wrong_file
def test_as_an_onnx_file_on_the_hub(words, content, hub):
    hub.push("org/exported", {"model.onnx": content})
    assert_refused({"hub": "org/exported"}, words)


def test_a_config_pasted_as_a_script_is_named():
    assert_refused({"source": (CHECKPOINTS / "gpt2/config.json").read_text()}, "JSON.*`config`")


@pytest.mark.parametrize("identifier", ["../store.sqlite", "/" + "a" * 63, "a" * 64 + "\n", "A" * 64, ""])
def test_an_upload_id_is_never_a_path(identifier):
    with pytest.raises(AxiscopeError, match="64 hexadecimal digits"):
        axiscope.plan({"program": {"upload": identifier}})


def model_with_data_in(location):
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]> f (float[2] x) => (y) { y = Add(x, w) }')
    tensor = model.graph.initializer.add(name="w", dims=[2], data_type=onnx.TensorProto.FLOAT)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    return model.SerializeToString()


def test_external_data_reaches_no_other_upload_and_nothing_outside_its_repository(hub):
    other = uploaded(b"someone else's")["upload"]
    for location in (other, f"../uploads/{other}", str(upload_path(other)), ".locks/x", "a/%2e%2e/b"):
        assert_refused(uploaded(model_with_data_in(location)), "outside the model's folder|its data together")
        hub.push("org/exported", {"model.onnx": model_with_data_in(location)})
        assert_refused({"hub": "org/exported"}, "outside the model's folder|is missing|not the path of a file")


@pytest.mark.parametrize("file", ["../a.safetensors", "/a.safetensors", "a\\..\\b.safetensors", "config.json"])
def test_an_index_on_the_hub_names_only_weights_beside_it(file, hub):
    index = json.dumps({"weight_map": {"model.norm.weight": file}}).encode()
    config = (CHECKPOINTS / "llama/config.json").read_bytes()
    hub.push("org/indexed", {"config.json": config, "model.safetensors.index.json": index})
    assert_refused({"hub": "org/indexed"}, "file beside it")
