"""What a training step sends, holds and waits for, against the textbook."""

import itertools
from collections import Counter

import pytest

import axiscope
from axiscope.passes.schedules import in_one_order
from axiscope.runtime.assembly import make_executable
from axiscope.runtime.executable import Launch

HIDDEN, FFN, LAYERS, VOCABULARY, SEQ = 2048, 8192, 8, 512, 2048
SIZES = {"hidden_size": HIDDEN, "intermediate_size": FFN, "num_hidden_layers": LAYERS, "vocab_size": VOCABULARY}
CONFIG = {"model_type": "llama", **SIZES, "num_attention_heads": 16, "dtype": "bfloat16"}
MATRICES = LAYERS * (4 * HIDDEN**2 + 3 * HIDDEN * FFN) + 2 * VOCABULARY * HIDDEN
PARAMETERS = MATRICES + (2 * LAYERS + 1) * HIDDEN


def planned(parallel=None, batch=8, hardware="h100", **settings):
    request = {"program": {"config": CONFIG}, "dims": {"batch": batch, "seq": SEQ}, "hardware": hardware}
    return axiscope.plan(request | {"parallel": parallel, "workload": {"kind": "train", **settings}})


def shown(*arguments, **settings):
    return planned(*arguments, **settings).to_json()


def sent(document):
    found = Counter()
    for move in document["collectives"]:
        found[move["phase"], move["kind"]] += move["sent_bytes"]
    return found


def test_tensor_parallelism_has_four_all_reduces_a_layer_and_never_gathers_the_logits():
    document = shown({"tp": 4}, batch=1)
    large = [move for move in document["collectives"] if move["sent_bytes"] > 16 * SEQ]
    assert Counter((move["phase"], move["kind"]) for move in large) == {
        ("forward", "all_reduce"): 2 * LAYERS + 1,
        ("backward", "all_reduce"): 2 * LAYERS + 1,
    }
    assert all(move["tensor"].startswith("loss") for move in document["collectives"] if move not in large)
    (move,) = (move for move in large if move["tensor"] == "model.layers.3.input_layernorm.output.grad")
    assert "In the forward pass `model.layers.3.self_attn.v_proj.output` is split on tp" in move["why"]
    assert "the rule `*.v_proj.weight`" in move["why"]


@pytest.mark.parametrize("microbatches", [1, 2])
@pytest.mark.parametrize(
    ("zero", "held", "once", "each"),
    [
        (0, (2, 4, 12), {("update", "all_reduce"): 8}, {}),
        (1, (2, 4, 3), {("update", "reduce_scatter"): 4, ("update", "all_gather"): 2}, {}),
        (2, (2, 1, 3), {("update", "all_gather"): 2}, {("backward", "reduce_scatter"): 2}),
    ],
)
def test_zero_holds_and_sends_what_its_paper_says(zero, held, once, each, microbatches):
    """In bytes a parameter, on four devices."""
    document = shown({"dp": 4, "zero": zero}, microbatches=microbatches)
    memory = [document["totals"]["memory"][kind] / PARAMETERS for kind in ("weights", "gradients", "optimizer")]
    assert memory == pytest.approx(held, abs=0.1)
    expected = once | {key: microbatches * size for key, size in each.items()}
    moved = {key: size / PARAMETERS / 0.75 for key, size in sent(document).items() if size > 100}
    assert moved == pytest.approx(expected, rel=1e-3)
    assert document["totals"]["sent_bytes"] == sum(sent(document).values())


@pytest.mark.parametrize("recompute", ["none", "full"])
def test_fully_sharded_weights_are_gathered_twice_and_held_a_few_layers_at_a_time(recompute):
    document = shown({"fsdp": 4}, recompute=recompute)
    moved = {key: size / MATRICES / 0.75 for key, size in sent(document).items() if size > 1e6}
    expected = {("forward", "all_gather"): 2, ("backward", "all_gather"): 2, ("backward", "reduce_scatter"): 2}
    assert moved == pytest.approx(expected, rel=0.01)
    assert document["totals"]["memory"]["weights"] <= 2 * PARAMETERS * (1 / 4 + 2.1 / LAYERS)
    assert document["totals"]["exposed_seconds"] < 0.05 * document["totals"]["seconds"]


def test_data_parallel_gradients_are_reduced_beside_the_backward_pass():
    document = shown({"dp": 4}, batch=16)
    assert document["totals"]["exposed_seconds"] < 0.1 * sum(move["seconds"] for move in document["collectives"])


def saved(document):
    return {row["family"].removeprefix("model.layers.*."): row["bytes"] for row in document["training"]["saved"]}


def test_recomputation_trades_flops_for_memory_and_leaves_the_models_flops_alone():
    none, selective, full = (shown(batch=1, recompute=level) for level in ("none", "selective", "full"))
    assert {"mlp.gated", "input_layernorm.output", "self_attn.query_rotated"} <= set(saved(none))
    assert "mlp.activated" not in saved(none)
    assert {name for name in saved(selective) if "mlp" in name} == {"mlp.gate_proj.output", "mlp.up_proj.output"}
    assert saved(full)["output"] == LAYERS * SEQ * HIDDEN * 2
    assert not any("mlp" in name or "attn" in name for name in saved(full))
    attention = LAYERS * 2 * SEQ * (SEQ + 1) * HIDDEN
    forward = 2 * SEQ * (MATRICES - VOCABULARY * HIDDEN) + attention
    again = forward - 2 * SEQ * (VOCABULARY * HIDDEN + LAYERS * HIDDEN * FFN)  # no gradient reads a layer's result
    flops = [each["totals"]["flops"] for each in (none, selective, full)]
    assert flops == pytest.approx([3 * forward + attention / 2] * 2 + [3 * forward + attention / 2 + again], rel=5e-3)
    for each in (none, full):
        assert each["totals"]["mfu"] * each["totals"]["seconds"] * 989e12 == pytest.approx(3 * forward, rel=5e-3)


def test_fine_tuning_holds_nothing_for_what_is_frozen():
    document = shown(batch=1, trainable=["model.layers.7.mlp.down_proj.weight"])
    memory = document["totals"]["memory"]
    assert (memory["gradients"], memory["optimizer"]) == (4 * HIDDEN * FFN, 12 * HIDDEN * FFN + 4)
    assert {name for name in saved(document) if "." in name and "loss" not in name} == {"mlp.gated"}
    assert all(row["count"] == 1 for row in document["training"]["saved"])
    adapted = shown(batch=1, lora={"rank": 8, "targets": ["q_proj"]})
    assert adapted["training"]["parameters"] == LAYERS * 2 * 8 * HIDDEN
    assert "mlp.gated" not in saved(adapted)  # only the gradient of a frozen weight would read it


STAGES, MICROBATCHES = 4, 8


@pytest.mark.parametrize(
    ("schedule", "idle", "in_flight"),
    [
        ("gpipe", 3 / 11, [8, 8, 8, 8]),
        ("1f1b", 3 / 11, [4, 3, 2, 1]),
        ("interleaved", 3 / 19, [5.5, 4.5, 3.5, 2.5]),
        ("zero_bubble", 0.15, None),  # 1/9 if its three kinds of pass took equally long
    ],
)
def test_a_schedule_has_its_textbook_bubble_and_memory(schedule, idle, in_flight):
    """Without the optimizer, the step is the pipeline alone."""
    plan = planned({"pp": STAGES, "schedule": schedule}, microbatches=MICROBATCHES, optimizer="none")
    document, profile = plan.to_json(), plan.profile()
    assert document["totals"]["bubble"] == pytest.approx(idle, abs=0.035)
    for stage in range(STAGES):
        own = [each for each in profile["passes"] if each["stage"] == stage]
        assert all(first["end"] <= second["start"] + 1e-12 for first, second in itertools.pairwise(own))
    if in_flight:
        one = sum(saved(shown(batch=1)).values()) / STAGES
        activations = [(each["peak_bytes"] - 3 * each["weight_bytes"]) / one for each in document["per_device"]]
        assert activations == pytest.approx([count + 0.5 for count in in_flight], abs=0.45)


@pytest.mark.parametrize("schedule", ["gpipe", "1f1b", "interleaved", "zero_bubble"])
@pytest.mark.parametrize(("stages", "microbatches"), [(2, 2), (3, 3), (3, 9), (5, 10), (4, 1), (4, 7)])
def test_every_pass_comes_once_and_after_what_it_needs(schedule, stages, microbatches):
    chunks = stages * (3 if schedule == "interleaved" and not microbatches % stages else 1)
    kinds = ("forward", "backward", "weights")[: 2 + (schedule == "zero_bubble")]
    order = in_one_order(schedule, stages, chunks, microbatches, {(k, c) for k in kinds for c in range(chunks)})
    assert len(order) == len(kinds) * chunks * microbatches
    for microbatch in range(microbatches):
        own = [turn[:2] for turn in order if turn.microbatch == microbatch]
        through = [("forward", c) for c in range(chunks)] + [("backward", c) for c in reversed(range(chunks))]
        assert [turn for turn in own if turn[0] != "weights"] == through
        assert all(own.index(("backward", c)) < at for at, (kind, c) in enumerate(own) if kind == "weights")


@pytest.mark.parametrize(("schedule", "order"), [("gpipe", "FFFFBBBB"), ("1f1b", "FFBFBFBB")])
def test_a_run_follows_the_schedule(schedule, order):
    small = CONFIG | {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 8}
    request = {
        "program": {"config": small},
        "dims": {"batch": 4, "seq": 4},
        "parallel": {"pp": 2, "schedule": schedule},
    }
    plan = axiscope.plan(request | {"workload": {"kind": "train", "microbatches": 4}})
    launches = make_executable(plan.program, plan.prediction.fused, [0]).instructions
    marks = {"model.layers.0.mlp.gated": "F", "model.layers.0.mlp.gated.grad": "B"}
    assert "".join(marks.get(each.name, "") for each in launches if isinstance(each, Launch)) == order


def test_a_remedy_fits_at_the_figures_that_it_states():
    hardware = {"base": "h100", "memory_bytes": 9e9}
    plan = planned({"dp": 4}, batch=8, hardware=hardware)
    remedies = plan.remedies()["remedies"]
    assert not plan.to_json()["totals"]["fits"]
    assert [each["seconds"] for each in remedies] == sorted(each["seconds"] for each in remedies)
    settings = {name: value for name, value in remedies[0]["workload"].items() if name != "kind"}
    totals = shown(remedies[0]["parallel"], hardware=hardware, **settings)["totals"]
    assert (totals["fits"], totals["peak_bytes"], totals["seconds"]) == (
        True,
        remedies[0]["peak_bytes"],
        remedies[0]["seconds"],
    )
    hopeless = planned(batch=1, hardware=hardware).remedies()
    assert not hopeless["remedies"]
    assert "more on each" in hopeless["message"]


@pytest.mark.parametrize(
    ("parallel", "changes", "settings"),
    [({"tp": 8}, {"num_key_value_heads": 2}, {}), ({"tp": 4}, {}, {"lora": {"rank": 4, "targets": ["q_proj"]}})],
    ids=["shared heads", "adapters"],
)
def test_the_terms_of_an_inputs_gradient_are_reduced_together(parallel, changes, settings):
    request = {"program": {"config": CONFIG | changes}, "dims": {"seq": SEQ}, "parallel": parallel}
    document = axiscope.plan(request | {"workload": {"kind": "train", **settings}}).to_json()
    moves = [move for move in document["collectives"] if move["phase"] == "backward" and ".3." in move["tensor"]]
    assert sum(move["sent_bytes"] > SEQ * HIDDEN for move in moves) == 2


def test_split_tokens_reach_the_loss_where_they_are():
    document = shown({"cp": 4})
    moves = [move for move in document["collectives"] if move["phase"] != "update" and "attn" not in move["tensor"]]
    assert [move["tensor"] for move in moves] == ["input_ids"]
    (move,) = (move for move in document["collectives"] if move["tensor"] == "model.norm.weight.grad")
    assert "`model.norm.output` is split on cp" in move["why"]
