"""Arrays in and out of .npz files, against NumPy's own reader and writer."""

import io

import ml_dtypes
import numpy as np
import pytest

from axiscope import AxiscopeError
from axiscope.api.archives import read_arrays, write_arrays
from web.cases import npz_bytes


def test_numpy_loads_any_name_in_order(tmp_path):
    names = ["z", "file", "allow_pickle", "/layer.0/Add:0", "pair[1]", "名前", "a b"]
    arrays = {name: np.full((2,) * (index % 3), index, np.int64) for index, name in enumerate(names)}
    write_arrays(tmp_path / "out", arrays)
    with np.load(tmp_path / "out") as loaded:
        assert list(loaded) == names
        for name in names:
            np.testing.assert_array_equal(loaded[name], arrays[name], strict=True)


def test_bfloat16_is_saved_as_the_same_numbers(tmp_path):
    numbers = np.array([1.5, -(2.0**100), np.inf], np.float32)
    write_arrays(tmp_path / "out.npz", {"y": numbers.astype(ml_dtypes.bfloat16)})
    with np.load(tmp_path / "out.npz") as loaded:
        np.testing.assert_array_equal(loaded["y"], numbers, strict=True)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16, np.int64, np.bool_])
def test_what_numpy_saves_is_read(tmp_path, save, dtype):
    array = np.arange(6).reshape(2, 3).T.astype(dtype)
    save(tmp_path / "in.npz", x=array)
    np.testing.assert_array_equal(read_arrays(tmp_path / "in.npz")["x"], array, strict=True)


def lone_array():
    file = io.BytesIO()
    np.save(file, np.ones(3))
    return file.getvalue()


@pytest.mark.parametrize("content", [b"", b"<html>", npz_bytes(x=np.ones(3))[:-30], lone_array()], ids=len)
def test_other_files_are_refused(tmp_path, content):
    (tmp_path / "in.npz").write_bytes(content)
    with pytest.raises(AxiscopeError, match=r"not an \.npz file"):
        read_arrays(tmp_path / "in.npz")


def test_a_pickle_is_refused_unread(tmp_path):
    class Trap:
        def __reduce__(self):
            return (tmp_path / "sprung").touch, ()

    np.savez(tmp_path / "in.npz", x=np.array([Trap()]))
    with pytest.raises(AxiscopeError, match="not an array of numbers"):
        read_arrays(tmp_path / "in.npz")
    assert not (tmp_path / "sprung").exists()
