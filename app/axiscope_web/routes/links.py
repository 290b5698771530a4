"""Routes that store and read links."""

from flask import abort, url_for

from axiscope_web.routes import documents
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.documents import Json
from axiscope_web.service import current_service
from axiscope_web.storage.links import save_link


@api.post("/links")
@api.input(documents.LinkBody, arg_name="body")
@api.output(documents.Link, status_code=201)
def create_link(body: documents.LinkBody) -> tuple[Json, dict[str, str]]:
    """Store a request and a view of it permanently.

    An example is spelt out, and a hub model is pinned to its commit.
    The program need not plan: a link to an error is useful too.
    Past the quota of links, only a link that already exists is returned.
    """
    service = current_service()
    link_id = save_link(service.store, body.request, body.view, service.settings.limit("max_link_disk_bytes"))
    link = {"id": link_id, "url": url_for("pages.shared", link_id=link_id, _external=True)}
    return link, {"Location": url_for(".read_link", link_id=link_id)}


@api.get("/links/<link_id>")
@api.output(documents.StoredLink)
def read_link(link_id: str) -> Json:
    """Read what a link stores."""
    return current_service().store.link(link_id) or abort(404, "There is no such link on this server.")
