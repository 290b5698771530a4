import random

import numpy as np
import onnx
import pytest

from axiscope.errors import AxiscopeError
from axiscope.frontends.onnx import read_onnx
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
    model = onnx.load(path)
    del model.opset_import[1:]  # a file that loses only an unused import is still whole
    content = model.SerializeToString()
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


@pytest.fixture
def large(save):
    weights = {name: np.random.default_rng(k).normal(size=(40, 40)).astype("float32") for k, name in enumerate("uv")}
    return save(
        "(float[2, 40] x) => (y) { a = MatMul(x, u)  b = Add(a, w)  y = MatMul(b, v) }", w=weights["u"][0], **weights
    )


def test_a_large_weight_stays_in_the_file(large, agrees):
    assert load_model(large).model.ByteSize() < 1000
    u, _, v = (read() for read in agrees(large).stored.values())
    assert isinstance(u, np.memmap)
    assert u.base is v.base  # or a model with many weights would run out of file handles


def test_a_file_cut_inside_a_large_weight_is_called_truncated(large):
    content = large.read_bytes()
    for length in range(1, len(content), 97):
        large.write_bytes(content[:length])
        with pytest.raises(AxiscopeError, match="truncated"):
            read_onnx(large, {})


def test_a_large_weight_of_the_wrong_length_is_named(large):
    model = onnx.load(large)
    model.graph.initializer[1].raw_data += b"more"
    onnx.save(model, large)
    with pytest.raises(AxiscopeError, match=r"`u` does not fill float32\[40, 40\]"):
        next(iter(read_onnx(large, {}).stored.values()))()


def test_weights_never_come_from_a_file_that_replaced_the_planned_one(large, path):
    read = next(iter(read_onnx(large, {}).stored.values()))
    path.replace(large)
    with pytest.raises(AxiscopeError, match="has changed since it was planned"):
        read()
