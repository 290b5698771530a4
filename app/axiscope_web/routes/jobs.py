"""Routes that queue jobs, and read what they made."""

import json
from pathlib import Path
from typing import Any

from apiflask import FileSchema
from flask import Response, abort, jsonify, send_file, url_for

from axiscope.documents.runs import Timeline
from axiscope.runtime.timeline import chrome_trace
from axiscope.system.machine import available_cores
from axiscope.tuning.progress import without_trials
from axiscope_web.pictures import charts
from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.service import current_service


@api.post("/jobs")
@api.input(documents.JobBody, arg_name="body")
@api.output(documents.Job, status_code=202)
def create_job(body: documents.JobBody) -> tuple[documents.Job, dict[str, str]]:
    """Queue a job.

    A `run` compiles the program, runs it sharded, and compares it with the unsharded reference.
    A `time` measures each implementation of one kernel, or the chosen one beside an edited `schedule`.
    A `tune` searches for faster schedules and stores the winners.
    A `search` finds the fastest sharding that fits in memory.
    A `layouts` ranks a language model's layouts on so many `devices`.
    A `calibrate` fits hardware profiles to `tables`, or else measures the server's machine for `host`.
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
        return job.model_copy(update={"result": without_trials(job.result)})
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
    return jsonify(charts.best_so_far_chart(_report(job_id, "tune", "tuning")))


@api.get("/jobs/<job_id>/roofline")
@api.output(documents.Figure)
def chart_tuned_roofline(job_id: str) -> Response:
    """Chart the measured speed of a tuning job's kernels, before and after. The job need not have ended."""
    return jsonify(charts.tuned_roofline_chart(_report(job_id, "tune", "tuning"), available_cores()))


@api.get("/jobs/<job_id>/charts/search")
@api.output(documents.Figure)
def chart_search(job_id: str) -> Response:
    """Chart the time and memory of the plans that a search has found. The job need not have ended."""
    return jsonify(charts.search.figure(_report(job_id, "search", "search")))


@api.get("/jobs/<job_id>/charts/layouts")
@api.output(documents.Figure)
def chart_layouts(job_id: str) -> Response:
    """Chart the time and memory of the layouts that a job has found. It need not have ended."""
    return jsonify(charts.search.layouts_figure(_report(job_id, "layouts", "layouts")))


@api.get("/jobs/<job_id>/charts/losses")
@api.output(documents.Figure)
def chart_losses(job_id: str) -> Response:
    """Chart the loss of each step of a run that trains, with the reference's."""
    losses = _report(job_id, "run", "run").get("losses")
    return jsonify(charts.losses_chart(losses or abort(409, "Only a run with the workload `train` has losses.")))


def _find_job(job_id: str) -> documents.Job:
    return current_service().jobs.status(job_id) or abort(404, "There is no such job. Only the latest jobs are kept.")


def _report(job_id: str, kind: documents.JobKind, what: str) -> Any:
    job = _find_job(job_id)
    if job.kind != kind or job.result is None:
        abort(409, f"This job has no {what} report. Its kind is {job.kind}, and its state is {job.state}.")
    return job.result


def _run_file(job_id: str, path: Path, what: str) -> Path:
    """`path`, if the job is a finished run that still has that file."""
    job = _find_job(job_id)
    if (job.kind, job.state) != ("run", "done"):
        abort(409, f"Only a run that is done has {what}. This job's kind is {job.kind}, and its state is {job.state}.")
    if not path.is_file():
        abort(404, f"The server does not have this run's {what}. Run it again.")
    return path


def _read_timeline(job_id: str) -> Timeline:
    timeline: Timeline = json.loads(
        _run_file(job_id, current_service().store.timeline_path(job_id), "events").read_bytes()
    )
    return timeline
