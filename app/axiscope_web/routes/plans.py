"""Routes that plan a request and show the plan. Nothing is compiled, run or stored, so they need no token."""

from collections.abc import Callable
from functools import partial

from apiflask import FileSchema
from flask import Response

from axiscope_web.access import security
from axiscope_web.pictures import drawings
from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.documents import Json
from axiscope_web.service import current_service
from axiscope_web.workers import answers

SVG = "image/svg+xml"


@api.post("/plan")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.PlanReply)
def plan(body: documents.PlanBody) -> Response:
    """Plan a request.

    Nothing is compiled, run or stored.
    """
    return ask_planner(answers.plan, body.root)


@api.post("/explain")
@api.input(documents.ExplainBody, arg_name="body")
@api.output(documents.ExplanationReply)
def explain(body: documents.ExplainBody) -> Response:
    """Say which device holds which part of a tensor, and why."""
    return ask_planner(partial(answers.explanation, tensor=body.tensor), body.request)


@api.post("/passes")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Passes)
def passes(body: documents.PlanBody) -> Response:
    """Print the program as it stands after each pass."""
    return ask_planner(answers.passes, body.root)


@api.post("/remedies")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.RemediesReply)
def remedies(body: documents.PlanBody) -> Response:
    """Find the cheapest changes that make a training step fit. Each is planned, which can take some seconds."""
    return ask_planner(answers.remedies, body.root)


@api.post("/serving")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.ServingReply)
def serving(body: documents.PlanBody) -> Response:
    """Predict the times of tokens, the throughput and the largest batch. Each batch is planned, which takes seconds."""
    return ask_planner(answers.serving, body.root)


@api.post("/compare")
@api.input(documents.CompareBody, arg_name="body")
@api.output(documents.ComparisonReply)
def compare(body: documents.CompareBody) -> Response:
    """Say what differs between two plans of one program."""
    return ask_planner(answers.comparison, body.before, body.after)


@api.post("/charts/timeline")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_predicted_timeline(body: documents.PlanBody) -> Response:
    """Chart each stage's kernels and exchanges over one step, with exposed communication marked."""
    return ask_planner(answers.predicted_timeline_chart, body.root)


@api.post("/charts/memory")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_memory(body: documents.PlanBody) -> Response:
    """Chart each device's memory over the program, by kind, against the hardware's capacity."""
    return ask_planner(answers.memory_chart, body.root)


@api.post("/charts/traffic")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_traffic(body: documents.PlanBody) -> Response:
    """Chart the bytes sent, by layer and mesh axis."""
    return ask_planner(answers.traffic_chart, body.root)


@api.post("/charts/roofline")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_roofline(body: documents.PlanBody) -> Response:
    """Chart each kernel's predicted speed under the hardware's roofline."""
    return ask_planner(answers.roofline_chart, body.root)


@api.post("/charts/serving")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_serving(body: documents.PlanBody) -> Response:
    """Chart each device's throughput against each user's speed, over the batch size."""
    return ask_planner(answers.serving_chart, body.root)


@api.post("/drawings/graph")
@api.input(documents.DrawingBody, arg_name="body")
@api.output(FileSchema(), content_type=SVG)
def draw_graph(body: documents.DrawingBody) -> Response:
    """Draw the ops in their scopes, with equal layers stacked."""
    return _draw("graph", body)


@api.post("/drawings/axes")
@api.input(documents.DrawingBody, arg_name="body")
@api.output(FileSchema(), content_type=SVG)
def draw_axes(body: documents.DrawingBody) -> Response:
    """Draw the axis groups as lines through the tensors."""
    return _draw("axes", body)


@api.post("/drawings/sharding")
@api.input(documents.DrawingBody, arg_name="body")
@api.output(FileSchema(), content_type=SVG)
def draw_sharding(body: documents.DrawingBody) -> Response:
    """Draw which device holds which part of a tensor."""
    return _draw("sharding", body)


def ask_planner(answer: Callable[..., bytes], *requests: Json, mimetype: str = "application/json") -> Response:
    """Without the token, a hub model must be in the cache and be named with its commit, as a link names it."""
    content = current_service().planners.ask(answers.Question(answer, requests, may_download=security.is_trusted()))
    if content is None:
        security.demand_token("Fetching a model from the hub")
    # A Response passes the schema by, which would otherwise copy a document of many megabytes twice.
    return Response(content, mimetype=mimetype)


def _draw(view: drawings.View, body: documents.DrawingBody) -> Response:
    answer = partial(answers.drawing, view=view, tensor=body.tensor, opened=body.open)
    return ask_planner(answer, body.request, mimetype=SVG)
