"""The charts of a training step, against the plan's own totals."""

import itertools
import json

import plotly.io
import pytest

import axiscope
from axiscope.system.wording import format_bytes, format_seconds
from axiscope_web.pictures import charts
from axiscope_web.pictures.charts.figures import MAX_BARS
from axiscope_web.pictures.charts.step_memory import MAX_POINTS
from web.cases import training_request

UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "ns": 1e-9, "µs": 1e-6, "ms": 1e-3, "s": 1}
LAYOUTS = [
    ({"pp": 2, "dp": 2, "tp": 2, "zero": 1}, {"microbatches": 4}),
    *(
        pytest.param(parallel, workload, marks=pytest.mark.long)
        for parallel, workload in [
            ({"tp": 2}, {}),
            ({"fsdp": 4}, {"microbatches": 2, "recompute": "full"}),
            ({"dp": 2, "zero": 2}, {"microbatches": 2, "optimizer": "none"}),
            ({"pp": 4, "schedule": "gpipe"}, {"microbatches": 8}),
            ({"pp": 2, "fsdp": 2, "schedule": "zero_bubble"}, {"microbatches": 4, "recompute": "selective"}),
            ({"pp": 2, "tp": 2, "schedule": "interleaved"}, {"microbatches": 4}),
            ({"pp": 2}, {"microbatches": 2, "trainable": ["lm_head"]}),
            ({"pp": 4, "tp": 2}, {"microbatches": 1024}),
        ]
    ),
]


def planned(parallel, workload):
    plan = axiscope.plan(training_request(parallel, **workload))
    return plan.to_json(), plan.profile()


def traces(figure):
    plotly.io.from_json(json.dumps(figure))  # refuses any property that Plotly lacks
    return {trace["name"]: trace for trace in figure["data"]}


def unit(figure, axis):
    return UNITS[figure["layout"][axis]["title"]["text"].split()[0]]


@pytest.mark.parametrize(("parallel", "workload"), LAYOUTS)
def test_the_memory_chart_peaks_with_the_plan_s_bytes_of_each_kind(parallel, workload):
    plan, profile = planned(parallel, workload)
    figure = charts.step_memory_chart(plan, profile, plan["training"])
    found, held = traces(figure), plan["totals"]["memory"]
    total = found["activations"]
    kinds = [kind for kind in ("weights", "gradients", "optimizer", "activations") if kind in found]
    at_peak = [found[kind]["y"][total["y"].index(max(total["y"]))] * unit(figure, "yaxis") for kind in kinds]
    assert at_peak == list(itertools.accumulate(held[kind] for kind in kinds))
    assert at_peak[-1] == plan["totals"]["peak_bytes"]
    assert total["x"] == sorted(total["x"])
    assert total["x"][-1] * unit(figure, "xaxis") == pytest.approx(plan["totals"]["seconds"])
    assert len(total["x"]) <= MAX_POINTS + 3
    assert figure["layout"]["meta"]["rows"][0]["value"] == format_bytes(plan["training"]["saved"][0]["bytes"])


@pytest.mark.parametrize(("parallel", "workload"), LAYOUTS)
def test_the_pipeline_chart_has_all_of_each_pass_and_of_the_exposed_time(parallel, workload):
    plan, profile = planned(parallel, workload)
    figure = charts.pipeline_chart(plan, profile)
    found, scale, totals = traces(figure), unit(figure, "xaxis"), plan["totals"]
    for kind in ("forward", "backward"):
        seconds = sum(done["end"] - done["start"] for done in profile["passes"] if done["kind"] == kind)
        assert sum(found[kind]["x"]) * scale == pytest.approx(seconds)
    exchanges = [trace for name, trace in found.items() if name.endswith("communication")]
    moving = sum(move["seconds"] for move in plan["collectives"] + plan["transfers"])
    assert sum(sum(trace["x"]) for trace in exchanges) * scale >= 0.999 * moving
    stages = parallel.get("pp", 1)
    if stages == 1:
        assert sum(found["exposed communication"]["x"]) * scale == pytest.approx(totals["exposed_seconds"])
    assert ("bubble" in found) == (stages > 1)
    bars = [bar for trace in found.values() if "base" in trace for bar in zip(trace["base"], trace["x"], strict=True)]
    assert max(map(sum, bars)) * scale == pytest.approx(totals["seconds"], rel=0.01)
    assert len(bars) <= 2 * MAX_BARS


def test_traffic_and_the_roofline_count_every_microbatch():
    plan, profile = planned({"dp": 2, "tp": 2}, {"microbatches": 4})
    traffic = charts.traffic_chart(plan)
    found = traces(traffic)
    assert {"over tp, forward", "over tp, backward", "over dp, update"} <= set(found)
    sent = sum(sum(trace["x"]) for trace in found.values()) * unit(traffic, "xaxis")
    assert sent == pytest.approx(plan["totals"]["sent_bytes"])
    layers = [name for name in traffic["layout"]["yaxis"]["ticktext"] if "layers" in name]
    assert layers == [f"model.layers.{number}" for number in range(4)]

    update = profile["passes"][-1]["steps"][0]
    seconds = sum(
        step["seconds"] * (4 if number < update else 1) for number, step in enumerate(profile["steps"]) if step["flops"]
    )
    assert f"Of the {format_seconds(seconds)} " in charts.roofline_chart(plan, profile)["layout"]["meta"]["summary"]


def test_a_loss_that_is_not_finite_is_a_gap_and_is_said():
    figure = charts.losses_chart({"measured": [2.5, 1.0, None], "reference": [2.5, 1.0]})
    assert traces(figure)["this run"]["y"] == [2.5, 1.0, None]
    assert "from 2.5 to NaN or infinity" in figure["layout"]["meta"]["summary"]
