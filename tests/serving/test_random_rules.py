"""Any placement of any tensor leaves the numbers of a step with a cache as they are."""

import random

import pytest

import axiscope
from huggingface import cases, test_families

CONFIGS = [
    cases.config_of("mistral", sliding_window=5, num_hidden_layers=1),
    cases.config_of("gpt2", n_layer=1, n_positions=64),
    test_families.config_of("deepseek_v3", num_hidden_layers=1),
    test_families.config_of("gpt_oss"),
]


@pytest.mark.long
@pytest.mark.parametrize("seed", range(24))
def test_random_rules_match_the_model_without_a_cache(seed):
    chance = random.Random(seed)
    kind = chance.choice(["decode", "decode", "decode", "prefill"])
    dims = {"batch": chance.choice([1, 3]), "context" if kind == "decode" else "seq": chance.choice([2, 7, 35])}
    mesh = dict(zip("ab", chance.choice([(2,), (3,), (4,), (2, 2), (3, 2)]), strict=False))
    request = {
        "program": {"config": CONFIGS[seed % 4]},
        "dims": dims,
        "dtype": "float32",
        "workload": kind,
        "mesh": mesh,
    }
    tensors = {name: each for name, each in axiscope.plan(request).to_json()["tensors"].items() if each["shape"]}
    names = [name for name, each in tensors.items() if each["role"] != "constant"]
    near = [name for name in names if "cache" in name or "scores" in name]
    rules = [
        (
            name,
            ",".join(
                chance.choice(["R", "?", *(f"S[{axis}]" for axis in range(len(tensors[name]["shape"])))]) for _ in mesh
            ),
        )
        for name in chance.sample(names, 4) + chance.sample(near, 2)
    ]
    assert axiscope.plan(request | {"shard": rules}).check().to_json()["matches"]
