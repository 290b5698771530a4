"""Routes that plan a request and show the plan."""

from apiflask import FileSchema
from flask import Response, jsonify

from axiscope_web import charts, documents, drawings
from axiscope_web.comparison import compare_plans
from axiscope_web.documents import Json
from axiscope_web.routes.blueprint import api
from axiscope_web.service import current_service

SVG = "image/svg+xml"


@api.post("/plan")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Plan)
def plan(body: documents.PlanBody) -> Response:
    """Plan a request.

    Nothing is compiled, run or stored.
    """
    # A Response passes the schema by, which would otherwise copy a document of many megabytes twice.
    return Response(current_service().plan(body.root).encoded, mimetype="application/json")


@api.post("/explain")
@api.input(documents.ExplainBody, arg_name="body")
@api.output(documents.Explanation)
def explain(body: documents.ExplainBody) -> Json:
    """Say which device holds which part of a tensor, and why."""
    return current_service().plan(body.request).plan.explain(body.tensor)


@api.post("/passes")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Passes)
def passes(body: documents.PlanBody) -> Json:
    """Print the program as it stands after each pass."""
    return {"passes": current_service().plan(body.root).plan.passes()}


@api.post("/compare")
@api.input(documents.CompareBody, arg_name="body")
@api.output(documents.Comparison)
def compare(body: documents.CompareBody) -> Response:
    """Say what differs between two plans of one program."""
    before, after = (current_service().plan(request).document for request in (body.before, body.after))
    return jsonify(compare_plans(before, after))


@api.post("/charts/memory")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_memory(body: documents.PlanBody) -> Response:
    """Chart each device's memory over the program, against the hardware's capacity."""
    planned = current_service().plan(body.root)
    return jsonify(charts.memory_chart(planned.document, planned.plan.profile()))


@api.post("/charts/traffic")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_traffic(body: documents.PlanBody) -> Response:
    """Chart the bytes sent, by layer and mesh axis."""
    return jsonify(charts.traffic_chart(current_service().plan(body.root).document))


@api.post("/charts/roofline")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Figure)
def chart_roofline(body: documents.PlanBody) -> Response:
    """Chart each op's predicted speed under the hardware's roofline."""
    planned = current_service().plan(body.root)
    return jsonify(charts.roofline_chart(planned.document, planned.plan.profile()))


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


def _draw(view: drawings.View, body: documents.DrawingBody) -> Response:
    planned = current_service().plan(body.request)
    return Response(drawings.draw(view, planned.plan, planned.document, body.tensor, body.open), mimetype=SVG)
