"""The routes outside the API: the page, and the health check."""

from importlib.metadata import version
from importlib.resources import files

from apiflask import APIBlueprint
from flask import Response, render_template, request, send_file

from axiscope_web.routes import documents
from axiscope_web.service import current_service

VERSION = version("axiscope")

pages = APIBlueprint("pages", __name__)


def way_to_root() -> str:
    """From the page that was asked for. Being relative, it holds under any path that a proxy puts in front."""
    return "../" * (request.path.count("/") - 1) or "./"


@pages.get("/")
@pages.doc(hide=True)
def index() -> str:
    return render_template("index.html")


@pages.get("/s/<link_id>", strict_slashes=False)
@pages.doc(hide=True)
def shared(link_id: str) -> tuple[str, int]:
    """The page fetches the link itself, and tells the user if there is none."""
    return render_template("index.html"), 200 if current_service().store.link(link_id) else 404


@pages.get("/static/plotly.min.js")
@pages.doc(hide=True)
def plotly_script() -> Response:
    """The plotly.js inside the Python package, which is the one that its figures are written for."""
    return send_file(str(files("plotly") / "package_data" / "plotly.min.js"), "text/javascript")


@pages.get("/healthz")
@pages.output(documents.Health)
def health() -> documents.Health:
    """Answer if the server is up."""
    return documents.Health(status="ok", version=VERSION)
