"""The route that stores a file."""

from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.documents import Json
from axiscope_web.service import current_service
from axiscope_web.storage.uploads import find_upload, save_upload


@api.post("/uploads")
@api.input(documents.UploadBody, location="files", arg_name="body")
@api.output(documents.Upload, status_code=201)
def create_upload(body: documents.UploadBody) -> Json:
    """Store a script, a config.json, an ONNX file, a .zip of one with its data, or an .npz of inputs."""
    service = current_service()
    upload_id = save_upload(body.file.stream, service.store, service.settings)
    return {"id": upload_id, "name": body.file.filename, "bytes": find_upload(upload_id).stat().st_size}
