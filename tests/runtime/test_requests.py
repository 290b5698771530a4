"""The request document, and the ways in which it names a program."""

from pathlib import Path

import pytest

import axiscope
from axiscope import AxiscopeError
from programs import script

MLP = {"program": {"example": "mlp"}}
SOURCE = script("y = R.exp(x)\nreturn y", x=("n", 4))


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ([], "A request must be a JSON object"),
        ({}, "`program`: Field required"),
        ({"program": "mlp"}, "`program` must be a JSON object"),
        ({"program": {}}, "exactly one of"),
        ({"program": {"example": "mlp", "source": ""}}, "exactly one of"),
        ({"program": {"sorce": ""}}, "Did you mean `source`"),
        ({"program": {"example": "nope"}}, "no example `nope`"),
        ({"program": {"upload": "../x"}}, "64 hexadecimal digits"),
        ({"program": {"upload": "0" * 64}}, "no upload"),
        ({"program": {"path": "no/such.relax"}}, "Cannot read no/such.relax"),
        ({"program": {"config": {}}}, "model_type"),
        (MLP | {"shards": {}}, "no field `shards`. Did you mean `shard`"),
        (MLP | {"mesh": {"tp": 0}}, "`mesh` maps axis names"),
        (MLP | {"mesh": {"tp": True}}, "`mesh` maps axis names"),
        (MLP | {"mesh": [["tp", 2], ["tp", 2]]}, "a name of its own"),
        (MLP | {"mesh": {"tp": 10**9}}, "at most 65,536 devices"),
        (MLP | {"shard": {"x": 1}}, "`shard` maps names"),
        (MLP | {"dims": {"token": 4}}, "no dimension `token`"),
        (MLP | {"hardware": "h300"}, "no hardware profile `h300`"),
        (MLP | {"hardware": {"flops": 1e12}}, "`hardware.memory_bytes`: Field required"),
        (MLP | {"engine": "ray"}, "'local' or 'mpi'"),
        (MLP | {"devices": {"*": "cuad"}}, "no target `cuad`. Did you mean `cuda`"),
        (MLP | {"devices": {"*": "cuda:x"}}, "not a target"),
        (MLP | {"devices": {"*": "llvm:1"}}, "takes no number"),
        (MLP | {"devices": {"op:matmull": "blas"}}, "Did you mean `matmul`"),
        (MLP | {"devices": {"w_upp": "blas"}}, "matches no tensor or scope. Did you mean `w_up`"),
        (MLP | {"strategies": {"matmul": {"llvm": "fast"}}}, "no implementation `fast`. It has .*tiled"),
        (MLP | {"strategies": {"matmul": {"tpu": "naive"}}}, "no target `tpu`"),
        (MLP | {"strategies": {"matmul": "naive"}}, "`strategies` maps op kinds"),
        ({"program": {"path": "m", "shards": "x"}, "loader": "load_param_on_worker0"}, "`shards` goes with"),
        ({"program": {"source": SOURCE, "shards": "x"}}, "weights of its own"),
    ],
)
def test_a_bad_request_names_its_fault(request_, message):
    with pytest.raises(AxiscopeError, match=message):
        axiscope.plan(request_)


def test_an_unbound_dimension_is_128_and_says_so():
    shown = axiscope.plan({"program": {"source": SOURCE}}).to_json()
    assert shown["tensors"]["y"]["shape"] == [128, 4]
    assert [note["kind"] for note in shown["diagnostics"]] == ["dimension"]


def test_a_model_that_fails_at_its_default_sizes_names_them():
    with pytest.raises(AxiscopeError, match="may need other sizes: `batch` = 1, `seq` = 128"):
        axiscope.plan({"program": {"path": str(Path(__file__).parents[1] / "models" / "bert.onnx")}})


def test_an_example_keeps_the_sizes_that_a_request_does_not_give():
    assert axiscope.plan(MLP | {"dims": {"tokens": 4}}).to_json()["dims"] == {"tokens": 4, "model": 512, "ffn": 2048}


def test_a_script_file_as_windows_saves_it(tmp_path):
    path = tmp_path / "model.txt"
    path.write_text(SOURCE, encoding="utf-8-sig", newline="\r\n")
    assert axiscope.plan({"program": {"path": str(path)}}).to_json()["outputs"] == ["y"]
    path.write_text(SOURCE, encoding="utf-16")
    with pytest.raises(AxiscopeError, match="UTF-8"):
        axiscope.plan({"program": {"path": str(path)}})
