"""Expert parallelism: any layout gives the unsharded numbers, and costs what an engineer works out by hand."""

import random

import numpy as np
import pytest

import axiscope
from axiscope import AxiscopeError

SIZES = {
    "hidden_size": 32,
    "intermediate_size": 24,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "num_hidden_layers": 2,
    "vocab_size": 50,
    "num_experts_per_tok": 2,
}
MIXTRAL = SIZES | {"model_type": "mixtral", "num_local_experts": 6}
LATENT = {"q_lora_rank": 12, "kv_lora_rank": 8, "qk_rope_head_dim": 4, "qk_nope_head_dim": 8, "v_head_dim": 8}
GROUPED = {"n_routed_experts": 8, "n_group": 4, "topk_group": 2, "moe_intermediate_size": 12}
MODELS = [
    MIXTRAL,
    SIZES | LATENT | GROUPED | {"model_type": "deepseek_v3", "first_k_dense_replace": 1, "num_key_value_heads": 4},
    SIZES | {"model_type": "gpt_oss", "num_local_experts": 4, "head_dim": 8, "sliding_window": 4},
    SIZES | {"model_type": "llama4_text", "num_local_experts": 4, "head_dim": 8, "intermediate_size_mlp": 24},
]
LARGE = MIXTRAL | {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
}
TOKEN_BYTES, EXPERT_BYTES = 2 * 4096, 2 * 3 * 4096 * 14336


def small(config=MIXTRAL, dims=None, **fields):
    dims = dims or {"batch": 4, "seq": 6}
    return axiscope.plan({"program": {"config": config}, "dtype": "float32", "dims": dims, **fields})


def large(parallel, dims=None, **fields):
    request = {"program": {"config": LARGE}, "dtype": "bfloat16", "dims": dims or {"batch": 8, "seq": 1024}}
    return axiscope.plan(request | {"parallel": parallel, **fields}).to_json()


def of_experts(shown):
    """The first layer's collectives from the router on, with the bytes of each."""
    moves = (move for move in shown["collectives"] if "layers.0.mlp" in move["tensor"] and move["phase"] != "update")
    return [(move["kind"], move["sent_bytes"]) for move in moves]


def random_request(seed):
    choose, kind = random.Random(seed), ("train", "forward", "decode")[seed % 3]
    degrees = {name: choose.choice((2, 2, 3, 4)) for name in choose.sample(("dp", "fsdp", "cp", "tp"), 2)}
    devices = np.prod(list(degrees.values()))
    parallel = degrees | {
        "ep": choose.choice([size for size in range(2, 9) if devices % size == 0]),
        "pp": choose.choice((1, 1, 2)),
        "sequence": choose.random() < 0.5,
        "zero": choose.randrange(3),
        "context": choose.choice(("gather", "all_to_all")),
    }
    settings = {"microbatches": choose.choice((1, 2)), "recompute": choose.choice(("none", "selective", "full"))}
    return {
        "config": MODELS[seed // 3 % len(MODELS)],
        "dims": {
            "batch": 2 * degrees.get("dp", 1) * degrees.get("fsdp", 2),
            "context" if kind == "decode" else "seq": 6,
        },
        "parallel": parallel,
        "workload": {"kind": kind, **(settings if kind == "train" else {})},
    }


@pytest.mark.parametrize("seed", range(1, 37))
@pytest.mark.sampled(36)
def test_any_layout_gives_the_unsharded_numbers(seed):
    report = small(**random_request(seed)).check().to_json()
    assert report["matches"], report["first_difference"]


@pytest.mark.long
@pytest.mark.parametrize("workload", ["forward", "train"])
@pytest.mark.parametrize(("dtype", "engine"), [("bfloat16", "local"), ("float32", "mpi")])
def test_so_do_16_bits_and_mpi_ranks(workload, dtype, engine):
    planned = small(parallel={"dp": 2, "ep": 2}, workload=workload, dtype=dtype, engine=engine)
    assert planned.check().to_json()["matches"]


def test_a_run_drops_no_token_and_reports_each_load():
    """The first layer routes a token by itself, so equal tokens all go to the same two experts."""
    report = small(parallel={"dp": 3, "ep": 3}).check({"input_ids": np.full((4, 6), 7)}).to_json()
    first, _ = report["expert_loads"]
    assert report["matches"]
    assert sorted(first["tokens"]) == [0, 0, 0, 0, 24, 24]
    assert first["imbalance"] == max(np.reshape(first["tokens"], (3, 2)).sum(axis=1)) / 16


def test_a_token_travels_to_each_of_its_experts_and_back():
    sent = 1024 * 2 * TOKEN_BYTES * 7 // 8
    assert of_experts(large({"dp": 8, "ep": 8})) == [("all_to_all", sent)] * 2
    assert of_experts(large({"dp": 8, "ep": 8}, workload="train")) == [("all_to_all", sent)] * 4
    assert of_experts(large({"dp": 2, "tp": 4, "ep": 8, "sequence": True})) == [("all_to_all", sent)] * 2


@pytest.mark.parametrize("ep", [1, 2, 4])
def test_tokens_that_every_device_has_do_not_travel(ep):
    """A sum over a split width is finished once for each token, and not once for each of its experts."""
    reduced = 2 * 8 * 1024 * TOKEN_BYTES * 3 // 4
    assert of_experts(large({"tp": 4, "ep": ep})) == [("all_reduce", reduced)]
    moves = large({"tp": 4, "ep": ep}, workload="train")["collectives"]
    assert sum(move["sent_bytes"] for move in moves if "layers.0." in move["tensor"]) < 4.01 * reduced


def test_only_the_experts_that_a_token_meets_are_counted():
    def flops(chosen):
        config = LARGE | {"num_experts_per_tok": chosen}
        return small(config, {"batch": 1, "seq": 512}).to_json()["totals"]["flops"]

    assert flops(3) - flops(2) == pytest.approx(2 * 512 * EXPERT_BYTES, rel=0.001)


def test_one_token_reads_only_its_own_experts():
    def read(batch):
        planned = small(LARGE, {"batch": batch, "seq": 1}, dtype="bfloat16")
        return sum(event.work.bytes for event in planned.prediction.timeline.events if is_grouped(event.work))

    def is_grouped(work):
        return getattr(work, "is_grouped", False)

    assert (read(1), read(64)) == pytest.approx((2 * 2 * EXPERT_BYTES, 2 * 8 * EXPERT_BYTES), rel=0.01)


def test_an_imbalance_burdens_the_busiest_device_and_adds_no_useful_work():
    even, uneven, worst = (large({"dp": 8, "ep": 8, "imbalance": each}) for each in (1, 1.5, 100))
    assert of_experts(uneven)[0][1] == 1.5 * of_experts(even)[0][1]
    assert of_experts(worst)[0][1] == 4 * of_experts(even)[0][1]  # its one expert gets every token
    assert uneven["totals"]["flops"] - even["totals"]["flops"] == pytest.approx(2 * 1024 * EXPERT_BYTES, rel=0.001)
    useful = [each["totals"]["mfu"] * each["totals"]["seconds"] for each in (even, uneven)]
    assert useful[0] == pytest.approx(useful[1])


@pytest.mark.parametrize(
    ("parallel", "axes", "first", "parts"),
    [
        ({"dp": 8, "ep": 4}, "dp dp_ep", [0, 4], 1),
        ({"tp": 8, "ep": 4}, "tp_ep tp", [0, 1], 2),
        ({"dp": 4, "tp": 2, "ep": 4}, "dp dp_ep tp", [0, 4], 1),
        ({"fsdp": 8, "ep": 4}, "fsdp fsdp_ep", [0, 4], 2),
    ],
)
def test_ep_takes_its_devices_from_the_innermost_degree(parallel, axes, first, parts):
    shown = large(parallel)
    groups = shown["experts"]["groups"]
    assert [axis["name"] for axis in shown["meshes"][0]["axes"]] == axes.split()
    assert [group["experts"] for group in groups] == [[[start, start + 2]] for start in (0, 2, 4, 6)]
    assert (groups[0]["devices"], groups[0]["local_bytes"]) == (first, 2 * 2 * EXPERT_BYTES // parts)


def test_zero_splits_an_experts_state_over_its_own_copies_alone():
    plain, split = (large({"dp": 8, "ep": 4, "zero": zero}, workload="train")["totals"]["memory"] for zero in (0, 1))
    experts = 2 * 2 * 6 * EXPERT_BYTES
    assert split["optimizer"] == pytest.approx(experts / 2 + (plain["optimizer"] - experts) / 8, rel=0.001)


def test_a_run_is_refused_by_the_memory_of_every_row():
    config = MIXTRAL | {"num_local_experts": 4096, "num_hidden_layers": 1, "num_experts_per_tok": 1}
    with pytest.raises(AxiscopeError, match="Running all devices here needs"):
        small(config, {"batch": 65536, "seq": 128}).build()


@pytest.mark.parametrize(
    ("config", "parallel", "message"),
    [
        (MIXTRAL, {"ep": 4, "tp": 2}, "`ep` adds no devices.* set `dp` to 2"),
        (MIXTRAL, {"dp": 2, "imbalance": 2}, "`imbalance` goes with `ep`"),
        (MIXTRAL, {"dp": 2, "ep": 2, "imbalance": 0.5}, "greater than or equal to 1"),
        (SIZES | {"model_type": "llama"}, {"dp": 2, "ep": 2}, "this model has none"),
    ],
)
def test_refusals(config, parallel, message):
    with pytest.raises(AxiscopeError, match=message):
        small(config, parallel=parallel)


@pytest.mark.parametrize(
    "parallel",
    [{"dp": 8}, {"dp": 2, "tp": 4}, {"dp": 2, "cp": 2, "tp": 2, "sequence": True}, {"fsdp": 4, "cp": 4}],
    ids=str,
)
def test_a_routers_groups_do_not_hold_experts_together(parallel):
    shown = small(MODELS[1], {"batch": 8, "seq": 8}, parallel=parallel | {"ep": 8}).to_json()
    moves = [
        move for move in shown["collectives"] if ".experts." in move["tensor"] and "matrices" not in move["tensor"]
    ]
    assert [group["experts"] for group in shown["experts"]["groups"]] == [[[first, first + 1]] for first in range(8)]
    assert [move["kind"] for move in moves if move["kind"] != "all_reduce"] == ["all_to_all"] * 2
