"""The route that stores a file."""

from contextlib import nullcontext

from flask import request

from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.documents import Json
from axiscope_web.service import current_service
from axiscope_web.storage.bundles import bundled
from axiscope_web.storage.uploads import find_upload, save_upload


@api.post("/uploads")
@api.input(documents.UploadBody, location="files", arg_name="body")
@api.output(documents.Upload, status_code=201)
def create_upload(body: documents.UploadBody) -> Json:
    """Store a script, a config.json, a .pt2 file, an ONNX file, a .zip of one with its data, or an .npz of inputs.

    Repeat `file` to send an ONNX model and the files of its data, which are stored as one .zip.
    """
    service, files = current_service(), request.files.getlist("file")
    with bundled(files) if files[1:] else nullcontext(body.file.stream) as stream:
        upload_id = save_upload(stream, service.store, service.settings)
    return {"id": upload_id, "name": body.file.filename, "bytes": find_upload(upload_id).stat().st_size}
