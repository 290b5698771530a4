"""Routes that write a plan for another framework."""

import tempfile
from functools import partial
from pathlib import Path

from apiflask import FileSchema
from flask import Response, send_file

from axiscope.export import ALL_FORMATS
from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.plans import ask_planner
from axiscope_web.service import current_service
from axiscope_web.workers import answers


@api.post("/exports/<format>")
@api.input(documents.PlanBody, arg_name="body")
@api.output(FileSchema(), content_type="*/*")
@api.doc(description=f"The formats are {', '.join(ALL_FORMATS)}.")
def export(format: str, body: documents.PlanBody) -> Response:
    """Download the plan as a file of another framework, or as a report."""
    with tempfile.TemporaryDirectory(prefix="axiscope-") as folder:
        path = Path(folder, "export")
        question = answers.Question(partial(answers.export, format=format, path=path), (body.root,), may_download=True)
        written = current_service().planners.ask(question, reads_weights=format == "onnx")
        assert written is not None
        name, media_type = written
        return send_file(path, media_type, as_attachment=True, download_name=name)  # open, it outlives its folder


@api.post("/exports/<format>/preview")
@api.input(documents.PlanBody, arg_name="body")
@api.output(documents.ExportPreview)
def preview_export(format: str, body: documents.PlanBody) -> Response:
    """Show an export's name, text and notes. No weights are read."""
    return ask_planner(partial(answers.export_preview, format=format), body.root)
