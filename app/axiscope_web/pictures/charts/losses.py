"""The loss of a run that trains, step by step, with the reference's."""

from plotly import graph_objects

from axiscope.documents.runs import Losses
from axiscope.system.wording import count
from axiscope_web.pictures.charts.figures import BLUE, MAX_TICKS, ORANGE, Json, figure

TITLE = "Loss"
MAX_MARKED_STEPS = 50


def losses_chart(losses: Losses) -> Json:
    measured, reference = losses["measured"], losses["reference"]

    def trace(name: str, values: list[float | None], **look: object) -> graph_objects.Scatter:
        texts = [f"step {step}, {name}: {_number(value)}" for step, value in enumerate(values, start=1)]
        steps = list(range(1, len(values) + 1))
        return graph_objects.Scatter(x=steps, y=values, name=name, hoverinfo="text", hovertext=texts, **look)

    mode = "lines+markers" if len(measured) <= MAX_MARKED_STEPS else "lines"
    traces = [
        trace("unsharded reference", reference, mode="markers", marker={"color": ORANGE, "size": 16}),
        trace("this run", measured, mode=mode, line={"color": BLUE, "width": 2}),
    ]
    summary = f"The loss is {_number(measured[0])}, and the reference has {_number(reference[0])}."
    if measured[1:]:
        summary = (
            f"Over {count(len(measured), 'step')} on one batch, the loss goes from {_number(measured[0])} to "
            f"{_number(measured[-1])}. The reference takes only the first {count(len(reference), 'step')}."
        )
    layout = {
        "height": 230,
        "xaxis": {"title": {"text": "step"}, "showgrid": False, "dtick": 1 if len(measured) <= MAX_TICKS else None},
        "yaxis": {"title": {"text": "loss before the update"}},
    }
    return figure(traces, layout, title=TITLE, summary=summary, rows=[])


def _number(loss: float | None) -> str:
    return "NaN or infinity" if loss is None else f"{loss:.6g}"
