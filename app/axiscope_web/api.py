"""The REST API. Each route's docstring is its entry in the OpenAPI description."""

from apiflask import APIBlueprint, FileSchema
from flask import Response, abort, jsonify, send_file, url_for

from axiscope.examples import inline_example, list_examples
from axiscope_web import documents
from axiscope_web.devices import list_devices
from axiscope_web.documents import Json
from axiscope_web.service import current_service
from axiscope_web.uploads import find_upload, save_upload

api = APIBlueprint("api", __name__, url_prefix="/api/v1")


@api.post("/plan")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Plan)
def plan(body: documents.PlanBody) -> Response:
    """Plan a request.

    Nothing is compiled, run or stored.
    """
    # A Response passes the schema by, which would otherwise copy a document of many megabytes twice.
    return jsonify(current_service().plan(body.root).to_json())


@api.post("/explain")
@api.input(documents.ExplainBody, arg_name="body")
@api.output(documents.Explanation)
def explain(body: documents.ExplainBody) -> Json:
    """Say which device holds which part of a tensor, and why."""
    return current_service().plan(body.request).explain(body.tensor)


@api.post("/passes")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.Passes)
def passes(body: documents.PlanBody) -> Json:
    """Print the program as it stands after each pass."""
    return {"passes": current_service().plan(body.root).passes()}


@api.post("/jobs")
@api.input(documents.JobBody, arg_name="body")
@api.output(documents.Job, status_code=202)
def create_job(body: documents.JobBody) -> tuple[documents.Job, dict[str, str]]:
    """Queue a run.

    The program is compiled, run sharded, and compared with the unsharded reference.
    """
    inputs = None if body.inputs is None else find_upload(body.inputs)
    job = current_service().jobs.submit(body.request, inputs)
    return job, {"Location": url_for(".read_job", job_id=job.id)}


@api.get("/jobs/<job_id>")
@api.output(documents.Job)
def read_job(job_id: str) -> documents.Job:
    """Read a job's progress or result."""
    return _find_job(job_id)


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
    job = _find_job(job_id)
    if job.state != "done":
        abort(409, f"Only a job that is done has outputs, and this one's state is {job.state}.")
    path = current_service().store.outputs_path(job.id)
    if not path.is_file():
        abort(404, "This job's outputs have been deleted. Run it again.")
    return send_file(path, "application/octet-stream", as_attachment=True, download_name="outputs.npz")


@api.post("/uploads")
@api.input(documents.UploadBody, location="files", arg_name="body")
@api.output(documents.Upload, status_code=201)
def create_upload(body: documents.UploadBody) -> Json:
    """Store a script, an ONNX file or an .npz of inputs."""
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
    return {"devices": list_devices()}


def _find_job(job_id: str) -> documents.Job:
    return current_service().jobs.status(job_id) or abort(404, "There is no such job. Only the latest jobs are kept.")
