"""A training step of transformers' models under the exported `parallelize`, on four ranks of gloo, against our own."""

import json
from collections import Counter

import numpy as np
import pytest
from safetensors.numpy import save_file

import axiscope
from export.plans import GPT2, LLAMA
from peers.cases import assert_close

QWEN3 = LLAMA | {"model_type": "qwen3", "head_dim": 16}
GEMMA = LLAMA | {"model_type": "gemma3_text", "head_dim": 16, "sliding_window": 4, "pad_token_id": None}
CASES = {
    "tensor": (LLAMA, {"tp": 4}),
    "sequence": (LLAMA, {"tp": 4, "sequence": True}),
    "data": (LLAMA, {"dp": 4}),
    "zero": (LLAMA, {"dp": 4, "zero": 2}),
    "sharded": (LLAMA, {"fsdp": 4}),
    "hybrid": (LLAMA, {"dp": 2, "fsdp": 2}),
    "data_tensor": (LLAMA | {"model_type": "mistral"}, {"dp": 2, "tp": 2}),
    "sharded_sequence": (QWEN3, {"fsdp": 2, "tp": 2, "sequence": True}),
    "head_norms": (QWEN3, {"tp": 4}),
    "tied_uneven": (LLAMA | {"tie_word_embeddings": True, "vocab_size": 101, "intermediate_size": 90}, {"tp": 4}),
    "biased": (LLAMA | {"attention_bias": True, "mlp_bias": True}, {"tp": 4}),
    "qwen2": (LLAMA | {"model_type": "qwen2", "tie_word_embeddings": True}, {"fsdp": 2, "tp": 2}),
    "granite": (
        LLAMA | {"model_type": "granite", "embedding_multiplier": 2, "logits_scaling": 2},
        {"tp": 4, "sequence": True},
    ),
    "gemma2": (GEMMA | {"model_type": "gemma2"}, {"tp": 4}),
    "gemma3": (GEMMA, {"tp": 4, "sequence": True}),
    "gpt2": (GPT2, {"fsdp": 4}),
    "experts": (LLAMA | {"model_type": "mixtral", "num_local_experts": 4}, {"fsdp": 4}),
    "mlp_only": (LLAMA, {"tp": 4}),
}
# What PyTorch sends over `tp` beyond the plan. Both are for the embedding's result, or its gradient.
DIFFERENCES = {"gemma3": {"all_reduce": 1, "reduce_scatter": -1}, "sharded_sequence": {"all_gather": 1, "permute": -1}}
TOKENS = np.random.default_rng(0).integers(1, 100, (8, 8))


def planned(folder, parallel, optimizer):
    workload, dims = {"kind": "train", "optimizer": optimizer}, {"batch": 8, "seq": 8}
    layout = (
        {"mesh": parallel, "shard": {"*.up_proj.weight": "S[0]"}}
        if folder.name == "mlp_only"
        else {"parallel": parallel}
    )
    return axiscope.plan({"program": {"path": str(folder)}, "workload": workload, "dims": dims} | layout)


@pytest.fixture(scope="module")
def root(drive, tmp_path_factory):
    root = tmp_path_factory.mktemp("parallelize")
    for name, (config, parallel) in CASES.items():
        (folder := root / name).mkdir()
        stored = axiscope.plan({"program": {"config": config}}).program.stored
        save_file({node.name: load() for node, load in stored.items()}, folder / "model.safetensors")
        (folder / "config.json").write_text(json.dumps(config))
        (folder / "exported.py").write_text(planned(folder, parallel, "adamw").export("dtensor"))
        np.save(folder / "tokens.npy", TOKENS)
    drive("in_parallelize", root)
    return root


@pytest.mark.parametrize("case", CASES)
def test_the_loss_the_gradients_and_the_update_are_the_plan_s(root, case):
    plan = planned(root / case, CASES[case][1], "none")
    with plan.build() as run:
        expected = dict(zip(plan.to_json()["outputs"], run({"input_ids": TOKENS}), strict=True))
    with planned(root / case, CASES[case][1], "adamw").build() as run:
        expected["second loss"] = [run({"input_ids": TOKENS}) for _ in range(2)][1][0]
    for gathers in (True, False):
        saved = np.load(root / case / f"saved_{gathers}.npz")
        assert set(saved) == set(expected)
        for name, array in expected.items():
            assert_close(saved[name], array)


@pytest.mark.parametrize("case", CASES)
def test_the_collectives_are_the_plan_s(root, case):
    parallel = CASES[case][1]
    document = planned(root / case, parallel, "adamw").to_json()
    gathered, split = (json.loads((root / case / f"collectives_{each}.json").read_text()) for each in (True, False))

    # PyTorch keeps a block's gathered input for the backward pass, where the plan gathers it again.
    moves = [move for move in document["collectives"] if move["phase"] != "backward" or ".grad" in move["tensor"]]
    expected = Counter(move["kind"] for move in moves if "tp" in move["mesh_axes"])
    expected.update(DIFFERENCES.get(case, {}))
    assert split[0] == +expected
    if "tp" in parallel and case != "mlp_only":  # one gather of the logits, in place of the loss's three sums
        expected.update(all_gather=1, all_reduce=-3)
    assert gathered[0] == +expected

    # `fully_shard` does for each of its groups what the plan does for each weight.
    weight = next(name for name in document["weights"] if name.endswith(("o_proj.weight", "c_fc.weight")))
    own = [move for move in document["collectives"] if move["tensor"].startswith(weight.removesuffix("weight"))]
    kinds = Counter(move["kind"] for move in own if move["mesh_axes"] != ["tp"] and ".bias" not in move["tensor"])
    groups = LLAMA["num_hidden_layers"] + (3 if "lm_head.weight" in document["weights"] else 1)
    assert gathered[1] == split[1] == {kind: groups * times for kind, times in kinds.items()}
