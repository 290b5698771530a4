"""On small graphs, search finds what planning every placement of every tensor finds."""

import itertools

import pytest

import axiscope
from axiscope.ir.placement import Placement
from axiscope.prediction.cost import Prediction
from axiscope.search.terms import worth_leaving_partial
from programs import script

# No floor under a kernel's time, so that every choice shows, and links at which splitting is a close call.
SLOW_LINKS = {"flops": 1e10, "memory_bytes": 1e9, "memory_bandwidth": 1e10, "link_bandwidth": 1e9, "kernel_seconds": 0}
FAST_LINKS = SLOW_LINKS | {"link_bandwidth": 2e10, "latency_seconds": 1e-7}
NEAR_LINKS = SLOW_LINKS | {"link_bandwidth": 1e11, "latency_seconds": 1e-9}
MLP = script("h = R.matmul(x, u)\ny = R.matmul(h, d)\nreturn y", x=(6, 32), u=(32, 96), d=(96, 32))
CASES = {
    "mlp": (MLP, {"tp": 4}),
    "uneven": (MLP, {"tp": 5}),
    "residual": (script("h = R.matmul(x, w)\ny = R.add(h, x)\nreturn y", x=(2, 64), w=(64, 64)), {"tp": 4}),
    "two readers": (
        script("a = R.nn.softmax(x, 0)\nb = R.nn.softmax(x, 1)\ny = R.add(a, b)\nreturn y", x=(48, 64)),
        {"tp": 4},
    ),
    "shared fetch": (
        script("a = R.matmul(x, w)\nb = R.matmul(x, v)\nreturn (a, b)", x=(8, 64), w=(64, 32), v=(64, 48)),
        {"tp": 2},
    ),
    "heads": (
        script(
            "h = R.matmul(x, w)\nr = R.reshape(h, (2, 6, 8))\ny = R.nn.softmax(r, 2)\nreturn y", x=(2, 32), w=(32, 48)
        ),
        {"tp": 4},
    ),
    "lookup": (
        script("e = R.take(t, ids, axis=0)\ny = R.sum(e, axis=[1])\nreturn y", ids=(16,), t=(100, 64)),
        {"tp": 4},
    ),
    "fullest devices that differ": (
        script(
            "a = R.concat((w, x), axis=1)\nb = R.concat((a, a), axis=1)\nreturn R.nn.softmax(b, 0)",
            x=(12, 12),
            w=(12, 12),
        ),
        {"tp": 5},
    ),
    "an unused result": (
        script("a = R.nn.softmax(x, 0)\nb = R.exp(a)\nreturn R.reshape(a, (-1, 4))", x=(12, 12)),
        {"tp": 5},
    ),
    "a result read in two layouts": (
        script("a = R.tile(x, [2, 1])\nb = R.multiply(a, a)\nreturn R.flip(a, 0)", x=(12, 12), w=(12, 12)),
        {"tp": 5},
    ),
    "one operand twice": (script("a = R.tril(w)\nb = R.matmul(a, a)\nreturn b", w=(12, 12)), {"tp": 4}),
    "two mesh axes": (script("y = R.matmul(x, w)\nreturn y", x=(2, 64), w=(64, 6)), {"a": 2, "b": 3}),
}


def every_plan(request):
    planned = axiscope.plan(request)
    nodes, rank = planned.program.graph.nodes, len(request["mesh"])
    partial = worth_leaving_partial(planned.partitioner.structure)
    entries = (["R", *range(node.type.rank), *"?" * (node in partial)] for node in nodes)
    options = [list(itertools.product(each, repeat=rank)) for each in entries]
    for chosen in itertools.product(*options):
        rules = [(node.name, Placement(entries)) for node, entries in zip(nodes, chosen, strict=True)]
        program = planned.partitioner.partition(rules).program
        prediction = Prediction(program, {}, planned.hardware)
        yield prediction.seconds, prediction.peak_bytes


@pytest.mark.parametrize("hardware", [SLOW_LINKS, FAST_LINKS, NEAR_LINKS], ids=["slow", "fast", "near"])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.sampled(7)
def test_search_equals_brute_force_at_every_memory_limit(case, hardware):
    source, mesh = CASES[case]
    request = {"program": {"source": source}, "mesh": mesh, "hardware": hardware}
    plans = list(every_plan(request))
    # Each limit at which the answer changes, and one byte less.
    front = {peak for seconds, peak in plans if not any(s <= seconds and p < peak for s, p in plans)}
    least = min(front)
    close = 1e-3 if case == "two readers" else 1e-6  # search does not foresee which softmax fuses with the sum
    for limit in sorted({*front, *(peak - 1 for peak in front), 1e9} - {least - 1}):
        totals = axiscope.plan(axiscope.search(request, memory_limit=limit)).to_json()["totals"]
        assert totals["peak_bytes"] <= limit
        best = min(seconds for seconds, peak in plans if peak <= limit)
        assert totals["seconds"] <= best * (1 + close), limit
        # A tensor that is left to propagation may get a cut that no rule gives.
        assert totals["seconds"] == pytest.approx(best, rel=close) or "concat" in source
    with pytest.raises(axiscope.AxiscopeError, match=f"least memory that would do is .*\\({least:,} bytes\\)"):
        axiscope.search(request, memory_limit=least - 1)
