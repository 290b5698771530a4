"""Time on a timeline, against sums that can be done by hand."""

import itertools

import pytest

import axiscope
from export.plans import LLAMA
from programs import plan, script

# A kernel takes its FLOPs in nanoseconds, and an exchange its bytes over the link's rate.
FIGURES = {"flops": 1e9, "efficiency": 1, "memory_bytes": 1e12, "memory_bandwidth": 1e20, "link_bandwidth": 1e9}
FIGURES |= {"kernel_seconds": 0, "latency_seconds": 0}
SIDE = 64
CHAIN = script("return R.matmul(R.matmul(R.matmul(x, a), b), c)", x=(1024, SIDE), **dict.fromkeys("abc", (SIDE, SIDE)))
MATMUL, GATHER = 2 * 512 * SIDE**2, 2 * SIDE**2


@pytest.mark.parametrize("rate", [1e9, 1e6])
def test_a_weight_is_gathered_beside_the_kernel_before(rate):
    rules = {"x": "S[0]", "a": "S[0]", "b": "S[0]", "c": "S[0]"}
    totals = plan(CHAIN, 2, rules, hardware=FIGURES | {"link_bandwidth": rate}).to_json()["totals"]
    gather, matmul = GATHER / rate, MATMUL / 1e9
    assert totals["seconds"] == pytest.approx(gather + 2 * max(gather, matmul) + matmul)
    assert totals["exposed_seconds"] == pytest.approx(totals["seconds"] - 3 * matmul)


def test_an_all_reduce_is_waited_for():
    shown = plan(CHAIN, 2, {"a": "S[1]", "b": "S[0]", "c": "R"}, hardware=FIGURES).to_json()
    (move,), totals = shown["collectives"], shown["totals"]
    assert (
        totals["exposed_seconds"] == move["seconds"] > 0
        and "1 all-reduce over tp" in shown["sources"]["exposed_seconds"]
    )
    assert totals["seconds"] == pytest.approx(4 * MATMUL / 1e9 + move["seconds"])
    assert totals["mfu"] == pytest.approx(6 * MATMUL / (2e9 * totals["seconds"]))


def test_a_transposed_weight_and_an_elementwise_tail_cost_nothing():
    def steps(body):
        return [
            (each["bytes"], each["seconds"])
            for each in plan(script(body, x=(8, 512), w=(512, 512)), 1).profile()["steps"]
        ]

    assert steps("return R.nn.relu(R.matmul(x, R.permute_dims(w)))") == steps("return R.matmul(x, w)")


def test_a_lookup_reads_only_its_rows():
    (step,) = plan(script("return R.take(w, ids, axis=0)", ids=(3,), w=(1000, 16)), 1).profile()["steps"]
    assert step["bytes"] == 3 * 8 + 2 * 3 * 16 * 4


@pytest.mark.parametrize(
    "parallel", [{"fsdp": 2, "tp": 2}, {"fsdp": 4, "tp": 4}, {"pp": 2, "fsdp": 2, "cp": 2}], ids=str
)
def test_the_timeline_accounts_for_every_second(parallel):
    planned = axiscope.plan({"program": {"config": LLAMA | {"num_hidden_layers": 4}}, "parallel": parallel})
    totals, steps = planned.to_json()["totals"], planned.profile()["steps"]
    kernels = [step for step in steps if step["lane"] == "compute"]
    assert all(first["end"] <= second["start"] for first, second in itertools.pairwise(kernels))
    assert max(step["end"] for step in steps) == totals["seconds"]
    busy = sum(step["seconds"] for step in kernels) + sum(step["exposed_seconds"] for step in steps)
    assert busy == pytest.approx(parallel.get("pp", 1) * (1 - totals["bubble"]) * totals["seconds"])
    for key, lane in itertools.groupby(sorted(steps, key=place), place):
        assert sum(step["seconds"] for step in lane) <= totals["seconds"], key


def place(step):
    return step["stage"], step["lane"]


@pytest.mark.parametrize(("hardware", "checked"), [("h100", True), ("tpu-v5e", False), (FIGURES, False)])
def test_a_plan_says_how_far_to_trust_it(hardware, checked):
    trust = plan(CHAIN, 16, {"a": "S[0]"}, hardware=hardware).to_json()["trust"]
    assert trust["checked"] == checked == ("never been checked" not in trust["message"])
    assert checked == ("Nothing was measured for times across nodes" in trust["message"])
