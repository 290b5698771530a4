"""The shard loader's two modes, and per-worker files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import axiscope
from axiscope import AxiscopeError
from axiscope.frontends.script import read_script
from runtime.checkpoints import IDS, write_gpt2

# Three heads on two devices, in each third of the fused weight: a cut that is both uneven and strided.
SHARD = {"*.c_attn.weight": "S[1]", "*.c_fc.weight": "S[1]", "*wte.weight": "S[0]"}
QKV = "transformer.h.0.attn.c_attn.weight"


@pytest.fixture
def request_(tmp_path):
    write_gpt2(tmp_path / "model")
    return {"program": {"path": str(tmp_path / "model")}, "dims": {"seq": 5}, "mesh": {"tp": 2}, "shard": SHARD}


def from_files(request, folder):
    return request | {"program": request["program"] | {"shards": str(folder)}}


def logits(request):
    with axiscope.plan(request).build() as run:
        return run({"input_ids": IDS})[0]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_all_ways_of_loading_give_the_same_numbers(request_, tmp_path, dtype):
    request_ |= {"dtype": dtype}
    axiscope.plan(request_).write_shards(tmp_path / "shards")
    expected = logits(request_)
    assert axiscope.plan(request_).check({"input_ids": IDS}).to_json()["matches"]
    np.testing.assert_array_equal(logits(request_ | {"loader": "load_param_on_worker0"}), expected)
    (tmp_path / "model" / "model.safetensors").unlink()
    np.testing.assert_array_equal(logits(from_files(request_, tmp_path / "shards")), expected)


def test_a_workers_file_holds_just_its_slices(request_, tmp_path):
    whole = safetensors.numpy.load_file(tmp_path / "model" / "model.safetensors")[QKV]
    files = axiscope.plan(request_).write_shards(tmp_path / "shards")
    by_head = whole.reshape(12, 3, 3, 4)
    for path, heads in zip(files, (by_head[:, :, :2], by_head[:, :, 2:]), strict=True):
        np.testing.assert_array_equal(safetensors.numpy.load_file(path)[QKV], heads.reshape(12, -1))


def test_files_that_do_not_fit_the_plan_are_refused(request_, tmp_path):
    folder = tmp_path / "shards"
    first, second = axiscope.plan(request_).write_shards(folder)
    sharded = from_files(request_, folder)
    for change, message in [
        ({"mesh": {"tp": 3}}, "no .*worker-00000-of-00003"),
        ({"shard": SHARD | {"*wte.weight": "S[1]"}}, "`transformer.wte.weight` in another cut"),
        ({"dtype": "float16"}, "another cut or type"),
    ]:
        with pytest.raises(AxiscopeError, match=message):
            logits(sharded | change)
    shutil.copy(first, second)  # the vocabulary's halves have one shape
    with pytest.raises(AxiscopeError, match=r"`transformer\.wte\.weight` in another cut"):
        logits(sharded)
    first.write_bytes(first.read_bytes()[:-7])
    with pytest.raises(AxiscopeError, match="truncated"):
        logits(sharded)


def test_files_from_another_checkpoint_are_refused(request_, tmp_path):
    axiscope.plan(request_).write_shards(tmp_path / "shards")
    path = tmp_path / "model" / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    safetensors.numpy.save_file(weights | {QKV: weights[QKV] * 1.01}, path)
    with pytest.raises(AxiscopeError, match="not all cut from this checkpoint"):
        logits(from_files(request_, tmp_path / "shards"))


def test_a_run_keeps_its_weights_when_the_file_changes(request_, tmp_path):
    with axiscope.plan(request_).build() as run:
        (before,) = run({"input_ids": IDS})
        (tmp_path / "model" / "model.safetensors").write_bytes(b"")
        np.testing.assert_array_equal(run({"input_ids": IDS})[0], before)


def test_the_loader_is_in_the_plan_and_in_the_program(request_):
    def shown(loader):
        planned = axiscope.plan(request_ | {"loader": loader})
        last = planned.passes()[-1]
        calls = {node.attributes.get("function") for node in read_script(last["script"], {}).graph.nodes}
        assert last["name"] == "InsertShardLoader"
        return {load.pop("tensor"): load for load in planned.to_json()["loads"]}, calls

    loads, calls = shown("load_param_on_worker0")
    assert {"runtime.load_param_on_worker0", "ccl.scatter_from_worker0", "ccl.broadcast_from_worker0"} <= calls
    assert loads[QKV]["calls"] == ["load_param_on_worker0", "scatter_from_worker0"]
    assert (loads[QKV]["read_bytes"], loads[QKV]["sent_bytes"]) == (12 * 36 * 4, 12 * 12 * 4)
    assert loads["transformer.ln_f.bias"]["calls"] == ["load_param_on_worker0", "broadcast_from_worker0"]
    loads, calls = shown("load_sharded_params")
    assert "runtime.load_sharded_params" in calls and "ccl.scatter_from_worker0" not in calls
    assert loads[QKV] == {
        "device": "llvm",
        "calls": ["load_sharded_params"],
        "read_bytes": 12 * 24 * 4,
        "sent_bytes": 0,
    }


@pytest.mark.parametrize("seq", [1, 5])
def test_a_tied_embedding_is_held_once(request_, seq):
    planned = axiscope.plan(request_ | {"dims": {"seq": seq}})
    packs = [launch for launch in planned.builder().executable().preparation if hasattr(launch, "call")]
    assert packs and not any(launch.name.startswith(planned.to_json()["outputs"][0]) for launch in packs)
    assert planned.check().to_json()["matches"]


def test_the_releases_files_load_although_its_plan_cut_and_named_the_weights_otherwise():
    """It kept this model's merged biases as one weight, and split the norms and the keys by mistake."""
    folder = Path(__file__).parent / "shards-1"
    request = {"program": {"path": str(folder / "model.onnx")}, "mesh": {"tp": 2}, "shard": {"*.q.weight": "S[1]"}}
    assert axiscope.plan(from_files(request, folder)).check().to_json()["matches"]
