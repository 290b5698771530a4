"""What a cache costs, and the figures of serving, against sizes worked out by hand."""

from collections import Counter

import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.api.serving import MOST_SEQUENCES, _largest

MODEL = {"model_type": "mistral", "hidden_size": 1024, "intermediate_size": 2048, "num_hidden_layers": 2}
MODEL |= {"num_attention_heads": 8, "num_key_value_heads": 2, "vocab_size": 1000, "dtype": "bfloat16"}
MODEL |= {"sliding_window": 512, "layer_types": ["sliding_attention", "full_attention"]}
TOKEN = 2 * 2 * 128 * 2  # the bytes of one layer's keys and values
SEQUENCE = (512 + 4096) * TOKEN


def request(kind="decode", batch=4, **fields):
    dims = {"batch": batch, "context" if kind == "decode" else "seq": 4096}
    return {"program": {"config": MODEL}, "dims": dims, "workload": kind, **fields}


@pytest.mark.parametrize("kind", ["prefill", "decode"])
@pytest.mark.parametrize(
    ("parallel", "share"), [({}, 1), ({"tp": 2}, 2), ({"tp": 8}, 2), ({"cp": 4}, 4), ({"dp": 2, "cp": 2, "tp": 2}, 8)]
)
def test_a_window_holds_only_itself_and_heads_are_copied_past_their_number(kind, parallel, share):
    totals = axiscope.plan(request(kind, parallel=parallel)).to_json()["totals"]
    assert totals["memory"]["cache"] == 4 * SEQUENCE // share
    assert sum(totals["memory"].values()) == totals["peak_bytes"]
    assert totals["tokens_per_second"] * totals["seconds"] == pytest.approx(4 if kind == "decode" else 4 * 4096)


def test_a_step_reads_the_cache_once_and_writes_one_slot():
    steps = axiscope.plan(request()).profile()["steps"]
    assert sum(step["bytes"] for step in steps if step["work"] == "attention") == pytest.approx(4 * SEQUENCE, rel=0.01)
    assert [step["bytes"] for step in steps if step["tensor"].endswith("_written")] == [4 * TOKEN] * 4


def test_a_split_cache_sends_only_each_heads_result():
    shown = axiscope.plan(request(parallel={"cp": 4})).to_json()
    moves = Counter((move["kind"], move["tensor"].rpartition(".")[2]) for move in shown["collectives"])
    assert moves == {("all_reduce", "context"): 2}


@pytest.mark.parametrize("layout", [{"parallel": {"dp": 2}}, {"mesh": {"a": 2}, "shard": {"input_ids": "S[0]"}}])
def test_the_largest_batch_fits_and_the_next_does_not(layout):
    fields = {"hardware": {"base": "h100", "memory_bytes": 2e8, "reserve_bytes": 1e7}, **layout}
    figures = axiscope.plan(request(**fields)).serving()
    largest = figures["largest_batch"]

    def totals(*arguments):
        return axiscope.plan(request(*arguments, **fields)).to_json()["totals"]

    assert (largest % 2, totals("decode", largest)["fits"], totals("decode", largest + 1)["fits"]) == (0, True, False)
    assert figures["token_seconds"] == totals("decode", 4)["seconds"]
    assert figures["tokens_per_second_per_device"] == pytest.approx(totals("decode", 4)["tokens_per_second"] / 2)
    assert figures["first_token_seconds"] == totals("prefill", 2 if "parallel" in layout else 1)["seconds"]
    assert figures["points"][-1]["batch"] == largest
    assert figures == axiscope.plan(request("prefill", **fields)).serving()


def test_figures_say_when_nothing_fits_and_need_a_cache():
    figures = axiscope.plan(request(hardware={"base": "h100", "memory_bytes": 1e6, "reserve_bytes": 0})).serving()
    assert (figures["largest_batch"], "Not even one" in figures["notes"][1]) == (0, True)
    with pytest.raises(AxiscopeError, match="`prefill` or `decode`"):
        axiscope.plan(request("forward")).serving()


def test_exports_are_of_the_forward_pass_and_say_so():
    planned = axiscope.plan(request(parallel={"tp": 2}, shard={"*.key_cache": "S[0]"}))
    assert "The cache is not exported" in planned.export("jax")
    assert "key_cache" in planned.export("markdown")


def test_an_engine_joins_kernels_and_has_its_own_all_reduce():
    def times(**changes):
        planned = axiscope.plan(request(parallel={"tp": 2}, hardware={"base": "b200", **changes}))
        found = {(step["tensor"], step["kind"]): step["seconds"] for step in planned.profile()["steps"]}
        waits = sum(seconds for (_, kind), seconds in found.items() if kind == "all_reduce")
        assert sum(move["seconds"] for move in planned.to_json()["collectives"]) == pytest.approx(waits)
        return {
            name.removeprefix("model.layers.0.self_attn."): time for (name, kind), time in found.items() if kind == "op"
        }, waits

    (joined, direct), (apart, ring) = (
        times(direct_all_reduce_seconds=1e-6),
        times(merges_kernels=False, direct_all_reduce_seconds=None),
    )
    assert direct < ring / 5
    for name in ("k_proj.output", "v_proj.output", "key_cache_written", "value_cache_written"):
        assert 0 < joined[name] < apart[name] / 5
    for name in ("q_proj.output", "query_rotated", "merged_heads", "o_proj.output"):
        assert joined[name] == apart[name]


@pytest.mark.parametrize("kind", ["prefill", "decode"])
def test_a_cache_is_explained_by_its_new_value(kind):
    planned, name = axiscope.plan(request(kind, parallel={"tp": 2})), "model.layers.1.self_attn.key_cache"
    assert "which replaces it. The rule `*.k_proj.weight`" in planned.explain(name)["axes"][2]["why"]
    tensors = planned.to_json()["tensors"]
    assert tensors[name]["groups"] == tensors[f"{name}_written"]["groups"] != [None] * 4


@pytest.mark.parametrize(("ways", "most_plans"), [(1, 4), (8, 16), (1024, 32)])
def test_few_plans_find_the_largest_batch_however_it_is_split(ways, most_plans):
    for room in (1500, 2000, 9999, 54321, 10**9):
        tried = set()

        def peak(batch, tried=tried):
            tried.add(batch)
            return 1000 + 700 * -(-batch // ways)

        assert _largest(peak, room) == min((room - 1000) // 700 * ways, MOST_SEQUENCES)
        assert len(tried) <= most_plans
