"""Plans that exports are tried on, here and in `tests/peers`. None has more than eight devices."""

from functools import cache
from pathlib import Path

import numpy as np

import axiscope
from programs import script

BERT = {
    "program": {"path": str(Path(__file__).parents[1] / "models" / "bert.onnx")},
    "dims": {"batch": 2, "seq": 6},
    "mesh": {"tp": 2},
    "shard": {"*.query.weight": "S[1]", "*.intermediate.dense.weight": "S[1]"},
}
ODD_NAMES = ('a"""b\'c\\', "d\ne | `f` # coding: ascii é\u2028")
_SIZES = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "num_attention_heads": 8}
LLAMA = {"model_type": "llama", **_SIZES, "num_key_value_heads": 4, "vocab_size": 104}
GPT2 = {"model_type": "gpt2", "n_embd": 64, "n_layer": 3, "n_head": 8, "vocab_size": 101, "n_positions": 16}
PHI3 = LLAMA | {"model_type": "phi3"}
_MLP = script(
    "up = R.matmul(x, w_up)\nact = R.nn.relu(up)\ny = R.matmul(act, w_down)\nreturn y",
    x=(8, 16),
    w_up=(16, 24),
    w_down=(24, 16),
)
_STAGES = """
@I.ir_module
class Module:
    I.module_global_infos({"mesh": [R.device_mesh((2,), [5, 3]), R.device_mesh((2, 2), [7, 1, 2, 4])]})

    @R.function
    def main(
        x: R.Tensor((8, 16), "float32"),
        w_up: R.DTensor((16, 24), "float32", "mesh[0]", "S[1]"),
        w_down: R.Tensor((24, 16), "float32"),
        w_head: R.DTensor((16, 12), "float32", "mesh[1]", "R, S[1]"),
    ):
        up = R.matmul(x, w_up)
        down = R.matmul(up, w_down)
        y = R.matmul(down, w_head)
        return y
"""
# The outer mesh axis cuts within the blocks of the inner one.
_CROSSED = script("y = R.reshape(x, (16,))\nz = R.add(y, w)\nreturn z", x=(2, 8), w=(16,))


def preset(config, name, devices, **fields):
    request = {"program": {"config": config}, "dims": {"batch": 8, "seq": 8}, "dtype": "float32"}
    presets = axiscope.plan(request | {"mesh": {"all": devices}}).to_json()["model"]["presets"]
    chosen = next(preset for preset in presets if preset["name"] == name)
    return request | {"mesh": chosen["mesh"], "shard": chosen["shard"]} | fields


def _source(source, mesh, shard):
    return {"program": {"source": source}, "mesh": mesh, "shard": shard}


def _llama(shard):
    return {"program": {"config": LLAMA}, "dims": {"seq": 8}, "dtype": "float32", "mesh": {"cp": 4}, "shard": shard}


REQUESTS = {
    "mlp": lambda: _source(_MLP, {"tp": 8}, {"w_up": "S[1]"}),
    "mlp_2d": lambda: _source(_MLP, {"dp": 2, "tp": 4}, {"x": "S[0], R", "w_up": "R, S[1]"}),
    "attention": lambda: {"program": {"example": "attention"}, "mesh": {"tp": 8}},
    "llama": lambda: preset(LLAMA, "tensor", 4),
    "llama_2d": lambda: preset(LLAMA, "data_tensor", 8),
    "llama_sequence": lambda: preset(LLAMA, "sequence", 4),
    "llama_fully_sharded": lambda: preset(LLAMA, "fully_sharded", 8),
    "shared_heads": lambda: preset(LLAMA, "tensor", 8),
    "gpt2": lambda: preset(GPT2, "tensor", 4),
    "phi3": lambda: preset(PHI3, "tensor", 2),
    "gathered_keys": lambda: _llama({"input_ids": "S[1]", "*.scores": "S[2]"}),
    "split_keys": lambda: _llama({"*.scores": "S[3]"}),
    "nine_heads": lambda: {"program": {"example": "fused_qkv"}, "mesh": {"tp": 2}},
    "uneven": lambda: _source(_MLP, {"tp": 7}, {"w_up": "S[1]"}),
    "twice": lambda: _source(_MLP, {"a": 2, "b": 4}, {"w_up": "S[1], S[1]"}),
    "twice_uneven": lambda: _source(_MLP.replace("24", "18"), {"a": 2, "b": 4}, {"w_up": "S[1], S[1]"}),
    "crossed": lambda: _source(_CROSSED, {"a": 4, "b": 2}, {"x": "S[1], S[0]"}),
    "conflict": lambda: _source(_MLP, {"tp": 4}, {"x": "S[0]", "w_up": "S[1]"}),
    "stages": lambda: {"program": {"source": _STAGES}},
    "odd_names": lambda: _source(_MLP, dict.fromkeys(ODD_NAMES, 2), {"x": "S[0], R", "w_up": "R, S[1]"}),
}


@cache
def planned(name):
    return axiscope.plan(REQUESTS[name]())


def indices(ranges):
    return [index for start, stop in ranges for index in range(start, stop)]


def shares(plan, name, array, notes=()):
    """What `plan.shards` says that each device holds of an array, by its id. An export's `notes` may sort the ids."""
    devices = plan.partition.tensors[plan.node(name)].mesh.devices
    devices = sorted(devices) if any("ids are sorted" in note for note in notes) else devices
    held = ([np.array(indices(ranges), int) for ranges in axes] for axes in plan.shards(name))
    return {device: array[np.ix_(*axes)] for device, axes in zip(devices, held, strict=True)}


def assert_padded(got, share):
    """`got` is `share`, then zeros along each axis."""
    widths = [(0, more - size) for more, size in zip(got.shape, share.shape, strict=True)]
    np.testing.assert_array_equal(got, np.pad(share, widths) if widths else share)
