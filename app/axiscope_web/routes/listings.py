"""Routes that list kernels, examples and devices."""

from flask import Response, jsonify

from axiscope.examples import list_examples
from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.documents import Json
from axiscope_web.service import current_service


@api.post("/kernels")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Kernels)
def kernels(body: documents.PlanBody) -> Response:
    """List the kernels, with their loops, schedules and code.

    They are compiled in a worker that does not wait for jobs. Nothing is run.
    """
    service = current_service()
    return Response(service.listings.kernels(body.root, gives_way=service.jobs.is_busy), mimetype="application/json")


@api.get("/examples")
@api.output(documents.Examples)
def examples() -> Json:
    """List the built-in examples."""
    return {"examples": list_examples()}


@api.get("/devices")
@api.output(documents.DevicesReply)
def devices() -> Response:
    """List the hardware that runs can use."""
    return jsonify(current_service().listings.devices())
