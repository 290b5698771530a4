import random

import numpy as np
import onnx
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import beside, read_onnx
from axiscope.frontends.onnx.files import load_model
from axiscope.ir.verifier import verify_graph

WEIGHT = np.arange(12, dtype="float32").reshape(4, 3)
TEXT = """(float[n, 4] x) => (y) {
    ["/dense/Gemm"] a = Gemm<alpha = 2.0>(x, w)  s = Shape(a)  b = Reshape(a, s)  y = Softmax<axis = 1>(b)
}"""


@pytest.fixture
def path(save):
    return save(TEXT, w=WEIGHT)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "The file is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html>\n<html><body>Not found</body></html>", "HTML page"),
        (b"PK\x03\x04 a checkpoint", "not an ONNX model"),
    ],
)
def test_a_file_of_another_kind_is_named(content, message, path):
    path.write_bytes(content)
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(path, {})


def test_a_missing_file_and_a_folder(tmp_path):
    with pytest.raises(AxiscopeError, match=r"`gone\.onnx` cannot be read: No such file"):
        read_onnx(tmp_path / "gone.onnx", {})
    with pytest.raises(AxiscopeError, match="is not a file"):
        read_onnx(tmp_path, {})


def test_a_file_cut_anywhere_is_called_truncated(path):
    content = path.read_bytes()
    for length in range(1, len(content)):
        path.write_bytes(content[:length])
        with pytest.raises(AxiscopeError, match="truncated"):
            read_onnx(path, {})


def test_a_damaged_file_is_read_or_refused(path):
    content, generator, refused = path.read_bytes(), random.Random(0), 0
    for attempt in range(500):
        damaged = bytearray(content)
        damaged[generator.randrange(len(content))] = generator.choice((0, 1, 2, 8, 0x41, 0x7F, 0xFF))
        copy = path.with_name(f"{attempt}.onnx")
        copy.write_bytes(damaged)
        try:
            program = read_onnx(copy, {})
            verify_graph(program.graph)
            assert all(read().shape == node.type.shape for node, read in program.stored.items())
        except AxiscopeError:
            refused += 1
    assert 100 < refused < 500


def test_a_file_is_parsed_again_only_when_it_changes(path, save):
    assert load_model(path) is load_model(path)
    save(TEXT, w=WEIGHT + 1).replace(path)
    (read,) = read_onnx(path, {}).stored.values()
    np.testing.assert_array_equal(read(), WEIGHT + 1)


def test_weights_are_decoded_only_when_asked_for(path):
    model = onnx.load(path)
    model.graph.initializer[0].raw_data = b"too short"
    onnx.save(model, path)
    (read,) = read_onnx(path, {}).stored.values()
    with pytest.raises(AxiscopeError, match=r"`w` does not fill float32\[4, 3\]"):
        read()


def with_external_data(path, location):
    """A copy of the model in a new folder, whose weight is at `location`. `w.bin` is both there and one level up."""
    model, folder = onnx.load(path), path.parent / "model"
    folder.mkdir()
    for place in (folder, path.parent):
        (place / "w.bin").write_bytes(b"12345678" + WEIGHT.tobytes())
    (folder / "short.bin").write_bytes(WEIGHT.tobytes())
    (folder / "link.bin").symlink_to(path.parent / "w.bin")
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], location, offset=8)
    model.graph.initializer[0].ClearField("raw_data")
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


def test_external_data_is_read_only_when_allowed(path):
    path = with_external_data(path, "w.bin")
    (read,) = read_onnx(path, {}, beside(path)).stored.values()
    np.testing.assert_array_equal(read(), WEIGHT)
    with pytest.raises(AxiscopeError, match=r"`w` is stored as external data, in `w\.bin`. Upload the model and"):
        read_onnx(path, {})


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("../w.bin", "outside the model's folder"),
        ("{parent}/w.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
        ("gone.bin", "missing"),
        ("short.bin", "truncated"),
    ],
)
def test_external_data_must_lie_whole_in_the_models_folder(location, message, path):
    with pytest.raises(AxiscopeError, match=message):
        read_onnx(with_external_data(path, location.format(parent=path.parent)), {}, external_data=True)
