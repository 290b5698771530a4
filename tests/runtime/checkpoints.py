"""A tiny GPT-2 checkpoint with three heads."""

import json

import numpy as np
import safetensors.numpy

import axiscope

CONFIG = {"model_type": "gpt2", "n_embd": 12, "n_layer": 1, "n_head": 3, "vocab_size": 20, "n_positions": 8}
IDS = np.array([[3, 19, 0, 11, 7]])


def write_gpt2(folder):
    shown = axiscope.plan({"program": {"config": CONFIG}, "dims": {"seq": 5}}).to_json()
    random = np.random.default_rng(0)
    weights = {
        name: random.normal(0, 0.4, shown["tensors"][name]["shape"]).astype("float32") for name in shown["weights"]
    }
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(CONFIG))
    safetensors.numpy.save_file(weights, folder / "model.safetensors")
