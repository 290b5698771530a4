"""Throughput against each user's speed, over the batch size."""

from plotly import graph_objects

from axiscope.documents.serving import ServedBatch, Serving
from axiscope.system.wording import count, format_bytes, format_seconds
from axiscope_web.pictures.charts.figures import BLUE, ORANGE, VERMILLION, Json, figure, hover_text

TITLE = "Throughput against each user's speed"
LEAST_GAP = 0.06  # between two labelled points, as a share of the axes


def serving_chart(serving: Serving) -> Json:
    """Each mark's `customdata` has its `batch`."""
    points, largest = serving["points"], serving["largest_batch"]
    right, top = (1.12 * max(_place(point)[axis] for point in points) for axis in (0, 1))
    labelled: list[ServedBatch] = []
    for point in sorted(points, key=lambda point: point["batch"] not in (serving["batch"], largest)):
        (x, y), others = _place(point), map(_place, labelled)
        if all(max(abs(x - across) / right, abs(y - up) / top) > LEAST_GAP for across, up in others):
            labelled.append(point)

    def trace(name: str, shown: list[ServedBatch], mode: str, **look: object) -> graph_objects.Scatter:
        return graph_objects.Scatter(
            x=[_place(point)[0] for point in shown],
            y=[_place(point)[1] for point in shown],
            name=name,
            mode=mode,
            text=[f"{point['batch']:,}" if point in labelled else "" for point in shown],
            textposition="top right",
            customdata=[{"batch": point["batch"]} for point in shown],
            hoverinfo="text",
            hovertext=[hover_text(f"A batch of {point['batch']:,}", *_lines(point)) for point in shown],
            unselected={"marker": {"opacity": 1}},
            **look,
        )

    fitting, too_large = ([point for point in points if point["fits"] is fits] for fits in (True, False))
    own = [point for point in points if point["batch"] == serving["batch"]]
    traces = [
        trace("this plan", own, "markers", marker={"color": ORANGE, "size": 19}, legendrank=2000),
        trace("batches that fit", fitting, "lines+markers+text", line={"color": BLUE}, marker={"size": 9}),
        trace("too large", too_large, "markers+text", marker={"color": VERMILLION, "symbol": "x", "size": 9}),
    ]
    layout = {
        "height": 320,
        "xaxis": {"range": [0, right], "title": {"text": "tokens a second for each user"}},
        "yaxis": {"range": [0, top], "title": {"text": "tokens a second for each device"}},
    }
    fit = f"Up to {count(largest, 'sequence')}" if largest else "No sequence"
    summary = (
        f"Each point is a batch size. {fit} of {count(serving['context'], 'token')} {'fit' if largest > 1 else 'fits'}."
        " A larger batch makes more of each device, and makes each user wait longer."
    )
    rows = [
        {"batch": point["batch"], "label": f"batch {point['batch']:,}", "value": ", ".join(_lines(point)[:2])}
        for point in reversed(points)
    ]
    return figure([each for each in traces if each.x], layout, title=TITLE, summary=summary, rows=rows)


def _place(point: ServedBatch) -> tuple[float, float]:
    return point["tokens_per_second_per_user"], point["tokens_per_second_per_device"]


def _lines(point: ServedBatch) -> list[str]:
    return [
        f"{format_seconds(point['token_seconds'])} a token",
        f"{point['tokens_per_second_per_device']:,.1f} tokens/s for each device",
        f"{format_bytes(point['peak_bytes'])} at peak{'' if point['fits'] else ', which does not fit'}",
    ]
