"""Assemble the Flask app."""

import codecs
from pathlib import Path
from typing import Any

from apiflask import APIFlask
from flask import abort, request
from flask.json.provider import DefaultJSONProvider
from pydantic_core import from_json

from axiscope_web import problems, security
from axiscope_web.pages import VERSION, pages
from axiscope_web.routes import api
from axiscope_web.service import Service, current_service
from axiscope_web.settings import MEBIBYTE

DRAINED_BYTES = 256 * MEBIBYTE

# A wheel has static/ and templates/ inside this package; a checkout has them at its top level.
PACKAGE = Path(__file__).parent
PAGE_ROOT = PACKAGE if (PACKAGE / "templates").is_dir() else PACKAGE.parent.parent


class OrderedJson(DefaultJSONProvider):
    sort_keys = False  # the order of mesh axes and of rules is part of a request's meaning

    def loads(self, s: str | bytes, **kwargs: Any) -> Any:
        """Unlike `json.loads`, this refuses NaN, lone surrogates and deep nesting, which nothing later expects."""
        try:
            return from_json(s.removeprefix(codecs.BOM_UTF8) if isinstance(s, bytes) else s, allow_inf_nan=False)
        except ValueError as error:
            abort(400, f"The body is not valid JSON in UTF-8: {error}.")


def create_app(service: Service, *, loopback: bool = True) -> APIFlask:
    """`loopback` says that only this machine can reach the server, so that any other Host is an attack."""
    app = APIFlask(
        __name__,
        title="Axiscope",
        version=VERSION,
        spec_path="/api/v1/openapi.json",
        docs_path=None,  # its viewers load scripts from other hosts
        static_url_path="/static",
        static_folder=str(PAGE_ROOT / "static" / "dist"),
        template_folder=str(PAGE_ROOT / "templates"),
    )
    app.json = OrderedJson(app)
    app.extensions["axiscope"] = service
    app.config.update(
        OPENAPI_VERSION="3.1.0",
        AUTO_OPERATION_ID=True,
        AUTO_SERVERS=False,
        AUTO_TAGS=False,
        AUTO_404_RESPONSE=False,
        AUTO_VALIDATION_ERROR_RESPONSE=False,
    )
    app.spec_processor(_describe_problems)
    problems.install(app)
    security.install(app, loopback=loopback)
    app.before_request(_limit_body)
    app.register_blueprint(api)
    app.register_blueprint(pages)
    return app


def _limit_body() -> None:
    """Refuse a body that is too large without keeping any of it."""
    settings = current_service().settings
    setting = "max_upload_bytes" if request.endpoint == "api.create_upload" else "max_body_bytes"
    if "Transfer-Encoding" in request.headers:
        abort(411, "Send the body with a Content-Length.")
    length = request.content_length or 0
    if length > getattr(settings, setting):
        # Many clients read no answer until they have sent everything, and would see only a broken pipe.
        while length <= DRAINED_BYTES and request.stream.read(MEBIBYTE):
            pass
        abort(413, f"The body has {length:,} bytes, and the limit is {settings.describe(setting)}.")


def _describe_problems(description: Any) -> Any:
    description["components"]["schemas"]["Problem"] = problems.Problem.model_json_schema()
    content = {problems.CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in description["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = {"description": "The request was refused", "content": content}
    return description
