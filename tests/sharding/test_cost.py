"""The totals, against figures worked out by hand."""

import pytest

from programs import plan, script

MATMUL = script("y = R.matmul(x, w)\nreturn y", x=(64, 256), w=(256, 32))
FIGURES = {
    "flops": 1e9,
    "efficiency": 0.5,
    "memory_bytes": 1e9,
    "memory_bandwidth": 1e12,
    "link_bandwidth": 1e8,
    "network_bandwidth": 1e6,
    "devices_per_node": 4,
    "latency_seconds": 1e-5,
}


def test_totals_of_a_row_parallel_matmul():
    totals = plan(MATMUL, 4, {"w": "S[0]"}, hardware=FIGURES).to_json()["totals"]
    x, w, y = 64 * 64 * 4, 64 * 32 * 4, 64 * 32 * 4
    assert (totals["weight_bytes"], totals["peak_bytes"]) == (w, w + x + 2 * y)
    assert (totals["flops"], totals["sent_bytes"]) == (2 * 64 * 64 * 32, 2 * y * 3 // 4)
    assert totals["seconds"] == pytest.approx(totals["flops"] / 0.5e9 + 6 * 1e-5 + totals["sent_bytes"] / 1e8)


def test_each_device_has_its_own_figures():
    costs = plan(MATMUL, 3, {"w": "S[1]"}).to_json()["per_device"]
    assert [(cost["weight_bytes"], cost["flops"]) for cost in costs] == [
        (1024 * n, 2 * 64 * 256 * n) for n in (11, 11, 10)
    ]


@pytest.mark.parametrize(("placement", "rate", "steps"), [("R, S[0]", 1e8, 6), ("S[0], R", 1e6, 4)])
def test_a_group_that_spans_nodes_uses_the_slower_link(placement, rate, steps):
    (collective,) = plan(MATMUL, {"outer": 4, "inner": 4}, {"w": placement}, hardware=FIGURES).to_json()["collectives"]
    assert collective["seconds"] == pytest.approx(steps * 1e-5 + collective["sent_bytes"] / rate)


def test_memory_is_freed_after_the_last_reader():
    chain = script("return R.exp(R.exp(R.exp(R.exp(x))))", x=(1024,))
    assert plan(chain, 2, {"x": "S[0]"}).to_json()["totals"]["peak_bytes"] == 2 * 2048
