"""The REST API. Each route's docstring is its entry in the OpenAPI description."""

import json
from pathlib import Path

from apiflask import APIBlueprint, FileSchema
from flask import Response, abort, jsonify, send_file, url_for

from axiscope.examples import inline_example, list_examples
from axiscope.runtime.timeline import chrome_trace
from axiscope.sharding.hardware import available_cores
from axiscope_web import charts, documents, drawings, tuning
from axiscope_web.comparison import compare_plans
from axiscope_web.documents import Json
from axiscope_web.service import current_service
from axiscope_web.uploads import find_upload, save_upload

SVG = "image/svg+xml"

api = APIBlueprint("api", __name__, url_prefix="/api/v1")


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


@api.post("/kernels")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Kernels)
def kernels(body: documents.PlanBody) -> Response:
    """List the kernels, with their loops, schedules and code.

    They are compiled in a worker that does not wait for jobs. Nothing is run.
    """
    return jsonify(current_service().listings.kernels(body.root))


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


@api.post("/jobs")
@api.input(documents.JobBody, arg_name="body")
@api.output(documents.Job, status_code=202)
def create_job(body: documents.JobBody) -> tuple[documents.Job, dict[str, str]]:
    """Queue a job.

    A `run` compiles the program, runs it sharded, and compares it with the unsharded reference.
    A `time` measures each implementation of one kernel, or the chosen one beside an edited `schedule`.
    A `tune` searches for faster schedules and stores the winners.
    """
    job = current_service().jobs.submit(body)
    return job, {"Location": url_for(".read_job", job_id=job.id)}


@api.get("/jobs/<job_id>")
@api.output(documents.Job)
def read_job(job_id: str) -> documents.Job:
    """Read a job's progress or result.

    While tuning runs, its report leaves out the lists of trials, so that polling stays cheap.
    """
    job = _find_job(job_id)
    if (job.kind, job.state) == ("tune", "running") and job.result:
        return job.model_copy(update={"result": tuning.without_trials(job.result)})
    return job


@api.delete("/jobs/<job_id>")
@api.output(documents.Job)
def cancel_job(job_id: str) -> documents.Job:
    """Cancel a job.

    A job that has already ended is returned unchanged.
    """
    current_service().jobs.cancel(job_id)
    return _find_job(job_id)


@api.get("/jobs/<job_id>/outputs")
@api.output(FileSchema(), content_type="application/octet-stream")
def read_outputs(job_id: str) -> Response:
    """Download a finished run's arrays as .npz."""
    path = _run_file(job_id, current_service().store.outputs_path(job_id), "outputs")
    return send_file(path, "application/octet-stream", as_attachment=True, download_name="outputs.npz")


@api.get("/jobs/<job_id>/timeline")
@api.output(documents.Figure)
def chart_timeline(job_id: str) -> Response:
    """Chart a finished run's kernels, collectives and transfers, by device."""
    return jsonify(charts.timeline_chart(_read_timeline(job_id)))


@api.get("/jobs/<job_id>/trace")
@api.output(documents.Trace)
def read_trace(job_id: str) -> Response:
    """Download a finished run's timeline as a Chrome trace."""
    response = jsonify(chrome_trace(_read_timeline(job_id)))
    response.headers.set("Content-Disposition", "attachment", filename="trace.json")
    return response


@api.get("/jobs/<job_id>/best-so-far")
@api.output(documents.Figure)
def chart_best_so_far(job_id: str) -> Response:
    """Chart a tuning job's candidates and its confirmed best, by trial. The job need not have ended."""
    return jsonify(charts.best_so_far_chart(_tuning_report(job_id)))


@api.get("/jobs/<job_id>/roofline")
@api.output(documents.Figure)
def chart_tuned_roofline(job_id: str) -> Response:
    """Chart the measured speed of a tuning job's kernels, before and after. The job need not have ended."""
    return jsonify(charts.tuned_roofline_chart(_tuning_report(job_id), available_cores()))


@api.post("/uploads")
@api.input(documents.UploadBody, location="files", arg_name="body")
@api.output(documents.Upload, status_code=201)
def create_upload(body: documents.UploadBody) -> Json:
    """Store a script, a config.json, an ONNX file, a .zip of one with its data, or an .npz of inputs."""
    upload_id = save_upload(body.file.stream)
    return {"id": upload_id, "name": body.file.filename, "bytes": find_upload(upload_id).stat().st_size}


@api.post("/links")
@api.input(documents.LinkBody, arg_name="body")
@api.output(documents.Link, status_code=201)
def create_link(body: documents.LinkBody) -> tuple[Json, dict[str, str]]:
    """Store a request and a view of it, for good.

    The program need not plan: a link to an error is useful too.
    """
    request = inline_example(body.request)  # examples change between releases; uploads never do
    if (upload_id := request["program"].get("upload")) is not None:
        find_upload(upload_id)
    link_id = current_service().store.add_link({"request": request, "view": body.view})
    link = {"id": link_id, "url": url_for("pages.shared", link_id=link_id, _external=True)}
    return link, {"Location": url_for(".read_link", link_id=link_id)}


@api.get("/links/<link_id>")
@api.output(documents.StoredLink)
def read_link(link_id: str) -> Json:
    """Read what a link stores."""
    return current_service().store.link(link_id) or abort(404, "There is no such link on this server.")


@api.get("/examples")
@api.output(documents.Examples)
def examples() -> Json:
    """List the built-in examples."""
    return {"examples": list_examples()}


@api.get("/devices")
@api.output(documents.Devices)
def devices() -> Json:
    """List the hardware that runs can use."""
    return current_service().listings.devices()


def _draw(view: drawings.View, body: documents.DrawingBody) -> Response:
    planned = current_service().plan(body.request)
    return Response(drawings.draw(view, planned.plan, planned.document, body.tensor, body.open), mimetype=SVG)


def _find_job(job_id: str) -> documents.Job:
    return current_service().jobs.status(job_id) or abort(404, "There is no such job. Only the latest jobs are kept.")


def _tuning_report(job_id: str) -> Json:
    job = _find_job(job_id)
    if job.kind != "tune" or job.result is None:
        abort(409, f"This job has no tuning report. Its kind is {job.kind}, and its state is {job.state}.")
    return job.result


def _run_file(job_id: str, path: Path, what: str) -> Path:
    """`path`, if the job is a finished run that still has that file."""
    job = _find_job(job_id)
    if (job.kind, job.state) != ("run", "done"):
        abort(409, f"Only a run that is done has {what}. This job's kind is {job.kind}, and its state is {job.state}.")
    if not path.is_file():
        abort(404, f"The server does not have this run's {what}. Run it again.")
    return path


def _read_timeline(job_id: str) -> Json:
    return dict(json.loads(_run_file(job_id, current_service().store.timeline_path(job_id), "events").read_bytes()))
