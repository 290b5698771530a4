"""The charts' figures, against numbers worked out by hand."""

import html
import json
import re

import plotly.io
import pytest

from axiscope_web.pictures.charts import search, timeline_chart, traffic_chart
from web.cases import LLAMA_REQUEST, MARKUP, MLP_REQUEST, marked_up_request, upload

KINDS = ["timeline", "memory", "traffic", "roofline"]
SMALL_DEVICE = {"flops": 1e9, "memory_bytes": 2048, "memory_bandwidth": 1e8, "link_bandwidth": 1e8, "kernel_seconds": 0}


def chart(client, kind, request=MLP_REQUEST):
    response = client.post(f"/api/v1/charts/{kind}", json=request)
    assert response.status_code == 200, response.json
    plotly.io.from_json(response.text)  # refuses any property that Plotly lacks
    return response.json


def traces(figure):
    return {trace["name"]: trace for trace in figure["data"]}


def test_memory_peaks_where_the_plan_says_and_is_held_against_capacity(client):
    request = MLP_REQUEST | {"hardware": SMALL_DEVICE}
    figure = chart(client, "memory", request)
    weights, curve, capacity = figure["data"]
    assert figure["layout"]["yaxis"]["title"]["text"] == "KiB"
    assert curve["name"] == "activations on devices 0–1"
    assert max(curve["y"]) * 1024 == client.post("/api/v1/plan", json=request).json["totals"]["peak_bytes"]
    assert (set(weights["y"]), capacity["y"]) == ({2 * 16 * 12 * 4 / 1024}, [2, 2])
    assert curve["customdata"][-1] == {"tensor": "y", "kind": "all_reduce"}
    assert "does not fit" in figure["layout"]["meta"]["summary"]
    assert figure["layout"]["yaxis"]["range"][1] > max(curve["y"])


def test_a_curve_far_below_capacity_is_not_flattened_by_it(client):
    figure = chart(client, "memory")
    assert figure["layout"]["yaxis"]["range"][1] < 2 * max(figure["data"][1]["y"])
    assert figure["data"][-1]["name"] == "capacity, 79.6 GiB (85.5 GB)"


def test_the_runtime_s_reserve_is_drawn_and_decides_whether_a_plan_fits(client):
    figure = chart(
        client, "memory", MLP_REQUEST | {"hardware": SMALL_DEVICE | {"memory_bytes": 8192, "reserve_bytes": 7168}}
    )
    assert traces(figure)["runtime's reserve, 7 KiB"]["y"] == [1, 1, 8, 8]
    assert "does not fit" in figure["layout"]["meta"]["summary"]


def test_the_predicted_timeline_has_each_stage_s_lanes_and_marks_all_that_is_exposed(client):
    request = LLAMA_REQUEST | {"mesh": None, "shard": {}, "parallel": {"fsdp": 8, "tp": 2}}
    figure, totals = chart(client, "timeline", request), client.post("/api/v1/plan", json=request).json["totals"]
    layout, found = figure["layout"], traces(figure)
    scale = {"µs": 1e6, "ms": 1e3}[layout["xaxis"]["title"]["text"].split()[0]]
    assert layout["yaxis"]["ticktext"] == ["compute", "links", "network"]
    assert sum(found["exposed communication"]["x"]) == pytest.approx(totals["exposed_seconds"] * scale)
    busy = sum(sum(trace["x"]) for name, trace in found.items() if name != "hidden communication")
    assert busy == pytest.approx(totals["seconds"] * scale)
    assert set(found["hidden communication"]["y"]) == {2}
    assert "model.layers.0.self_attn.context" in found["attention"]["customdata"][0]["tensors"]
    staged = chart(client, "timeline", request | {"parallel": {"pp": 2}})["layout"]
    assert staged["yaxis"]["ticktext"] == ["stage 0 compute", "stage 0 links", "stage 1 compute"]


def test_uneven_devices_get_curves_of_their_own(client):
    figure = chart(client, "memory", MLP_REQUEST | {"mesh": {"tp": 5}})
    assert list(traces(figure))[1:3] == ["activations on devices 0–3", "total on device 4"]


def test_traffic_is_by_layer_and_mesh_axis(client):
    shard = {"*.q_proj.weight": "R, S[0]", "*.up_proj.weight": "S[0], R"}
    figure = chart(client, "traffic", LLAMA_REQUEST | {"mesh": {"a": 2, "b": 2}, "shard": shard})
    assert figure["layout"]["yaxis"]["ticktext"] == ["model.layers.0", "model.layers.1", "model.layers.2"]
    assert figure["layout"]["xaxis"]["title"]["text"].startswith("KiB")
    # Each layer all-reduces float32[2, 8, 32] once on each axis, and of two devices each sends all of it.
    for name in ("over a", "over b"):
        assert (traces(figure)[name]["y"], traces(figure)[name]["x"]) == ([0, 1, 2], [2, 2, 2])
    assert traces(figure)["over a"]["customdata"][1]["tensor"].startswith("model.layers.1.mlp")


def test_thousands_of_collectives_share_bars_and_lose_no_bytes():
    names = [f"t{number}" for number in range(5000)]
    move = {"kind": "all_gather", "mesh_axes": ["tp"], "mesh": 0, "sent_bytes": 3, "seconds": 1e-6, "phase": "forward"}
    move["repeats"] = 1
    plan = {"order": names, "tensors": {name: {"scope": [], "layer": []} for name in names}, "transfers": []}
    plan["meshes"] = [{"devices": [0, 1]}]
    moves = [move | {"tensor": name, "op": name} for name in names]
    (trace,) = traffic_chart(plan | {"training": None, "collectives": moves})["data"]
    assert len(trace["y"]) <= 160
    assert sum(trace["y"]) == 15_000


def test_the_roofline_has_a_matmul_where_arithmetic_puts_it(client):
    found = traces(chart(client, "roofline", MLP_REQUEST | {"hardware": SMALL_DEVICE}))
    roof = found["custom: 100 MB/s, 1 GFLOP/s"]
    assert (roof["x"][1], roof["y"][1:]) == (10, [1e9, 1e9])
    intensity = 2 * 8 * 16 * 12 / (4 * (8 * 16 + 16 * 12 + 8 * 12))
    assert found["matmuls"]["x"] == [pytest.approx(intensity)]
    assert found["matmuls"]["y"] == [pytest.approx(intensity * 1e8)]
    assert {"wide", "y"} < {op for point in found["matmuls"]["customdata"] for op in point["tensors"]}


@pytest.mark.parametrize("kind", KINDS)
def test_a_program_that_does_nothing_has_a_summary(client, kind):
    source = '@R.function\ndef main(x: R.Tensor((8,), "float32")):\n    return x\n'
    assert chart(client, kind, {"program": {"source": source}})["layout"]["meta"]["summary"]


@pytest.mark.parametrize("kind", KINDS)
def test_names_stay_text(client, kind):
    request = marked_up_request(lambda model: upload(client, model)) | {"hardware": SMALL_DEVICE | {"name": MARKUP}}
    figure = chart(client, kind, request)
    hovers = [text for trace in figure["data"] for text in trace.get("hovertext", [])]
    assert any(MARKUP[-40:] in html.unescape(text) for text in hovers)
    rendered = [[trace["name"] for trace in figure["data"]], figure["layout"]["xaxis"], figure["layout"]["yaxis"]]
    assert not re.search("[<>%$]", json.dumps(rendered) + re.sub("</?b>|<br>", "", " ".join(hovers)))
    assert MARKUP in [pick["tensor"] for trace in figure["data"] for pick in trace.get("customdata", [])]


def test_a_long_timeline_is_merged_and_loses_no_time():
    event = {"target": "llvm", "kind": "kernel", "name": "k", "seconds": 1e-5}
    events = [event | {"device": step % 8, "tensor": f"t{step}", "start": step * 1e-5} for step in range(40_000)]
    events[20_000] |= {"kind": "collective", "name": "all_reduce", "tensor": "sum"}
    figure = timeline_chart({"label": "8 devices take turns.", "events": events})
    kernels, collectives, marks = figure["data"]
    assert len(kernels["x"]) <= 3000
    assert figure["layout"]["xaxis"]["title"]["text"].startswith("ms")
    assert sum(kernels["x"]) + sum(collectives["x"]) == pytest.approx(400)
    assert (collectives["base"], collectives["customdata"][0]["tensor"]) == ([pytest.approx(200)], "sum")
    assert marks["x"] == [pytest.approx(200.005)]
    assert figure["layout"]["meta"]["summary"].startswith("8 devices take turns. Of the 40,000 events")


def test_the_script_served_is_the_package_s(client):
    with client.get("/static/plotly.min.js") as response:
        assert response.mimetype == "text/javascript"
        assert f"plotly.js v{plotly.offline.get_plotlyjs_version()}".encode() in response.data[:100]


def search_figure(limit, *points):
    """Each point is a mesh's outer axis, GiB and milliseconds. Only `dp` has an inner one."""
    found = [
        {"mesh": [[axis, 2], ["tp", 4]] if axis == "dp" else [[axis, 8]], "sent_bytes": 0}
        | {"peak_bytes": size << 30, "seconds": time / 1e3, "fits": size <= limit}
        for axis, size, time in points
    ]
    figure = search.figure({"memory_limit": limit << 30, "points": found, "best": 2 if found[2:] else None})
    plotly.io.from_json(json.dumps(figure))
    return figure


def test_a_search_is_drawn_with_a_hue_for_each_mesh_and_its_limit():
    figure = search_figure(32, ("tp", 40, 300), ("dp", 18, 700), ("sp", 20, 400))
    _, limit, tp, dp = figure["data"]
    assert (tp["name"], tp["x"], tp["y"]) == ("mesh of 8", [20, 40], pytest.approx([400, 300]))
    assert tp["customdata"] == [{"point": 2}, {"point": 0}]
    assert len({tp["marker"]["color"], dp["marker"]["color"], limit["line"]["color"]}) == 3
    assert (limit["name"], limit["x"]) == ("limit, 32 GiB (34.4 GB)", [32, 32])
    assert ["over the limit" in text for text in tp["hovertext"]] == [False, True]
    assert figure["layout"]["annotations"][0]["x"] == 20


def test_a_search_s_axes_hold_all_its_points_however_they_lie():
    layout = search_figure(80, ("a", 1, 1), ("b", 1000, 900), ("c", 10, 10))["layout"]
    assert layout["xaxis"]["type"] == "log"
    assert layout["xaxis"]["range"][0] < 0 < 3 < layout["xaxis"]["range"][1]
    assert layout["annotations"][0]["x"] == pytest.approx(1)
    alone = search_figure(80, (MARKUP, 1, 0))
    assert "far to the right" in alone["layout"]["meta"]["summary"]
    assert "<" not in re.sub("</?b>|<br>", "", alone["data"][0]["hovertext"][0])
    assert search_figure(80)["data"] == []
