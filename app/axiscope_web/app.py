"""Assemble the Flask app. `python -m axiscope_web.app` prints its OpenAPI description."""

import json
import re
from typing import Any

from apiflask import APIFlask
from werkzeug.middleware.proxy_fix import ProxyFix

from axiscope_web import PAGE_ROOT
from axiscope_web.access import bodies, security
from axiscope_web.access.rates import RateLimit
from axiscope_web.routes import exports, jobs, launches, links, listings, plans, problems, uploads  # noqa: F401  (each adds its routes)
from axiscope_web.routes.blueprint import api
from axiscope_web.routes.pages import VERSION, pages, way_to_root
from axiscope_web.service import Service
from axiscope_web.settings import Settings


def create_app(service: Service, *, loopback: bool = True) -> APIFlask:
    """`loopback` says that only this machine can reach the server. Otherwise it demands a token."""
    app = with_routes()
    app.extensions["axiscope"] = service
    _guard(app, service.settings, loopback)
    return app


def with_routes() -> APIFlask:
    """The app with no service behind it, which is enough for its OpenAPI description, `spec`."""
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
    app.json = bodies.OrderedJson(app)
    app.config.update(
        OPENAPI_VERSION="3.1.0",
        AUTO_OPERATION_ID=True,
        AUTO_SERVERS=False,
        AUTO_TAGS=False,
        AUTO_404_RESPONSE=False,
        AUTO_VALIDATION_ERROR_RESPONSE=False,
    )
    app.spec_processor(_complete_description)
    app.jinja_env.globals["way_to_root"] = way_to_root
    problems.install(app)
    app.register_blueprint(api)
    app.register_blueprint(pages)
    return app


def _guard(app: APIFlask, settings: Settings, loopback: bool) -> None:
    """Every request meets these checks in this order."""
    if proxies := settings.proxies:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_for=proxies, x_proto=1, x_host=1, x_prefix=1)  # type: ignore[method-assign]
    gate = security.Gate(settings, loopback=loopback)
    for check in (gate.identify, gate.check_host, gate.check_origin):
        app.before_request(check)
    # A server that only its own user can reach has nobody to keep a share for.
    if gate.token is not None or "max_requests_per_minute" in settings.model_fields_set:
        app.before_request(RateLimit(settings.limit("max_requests_per_minute")).check)
    app.before_request(gate.check_token)
    app.before_request(bodies.check_size)
    app.after_request(bodies.drain)
    app.after_request(security.add_headers)


def _complete_description(description: Any) -> Any:
    """Add what routes do not say for themselves: their refusals, and the token."""
    # APIFlask names a class after each document that holds it, and a `…Reply` only wraps the document of that name.
    schemas = description["components"]["schemas"]
    named = {name.rpartition(".")[2]: schema for name, schema in schemas.items() if not name.endswith("Reply")}
    description["components"]["schemas"] = named | {"Problem": problems.Problem.model_json_schema()}
    description = json.loads(re.sub(r'(?<=/schemas/)(?:\w+\.)?(\w+?)(?:Reply)?"', r'\1"', json.dumps(description)))
    description["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    description["security"] = [{"token": []}, {}]  # a server on loopback may have none
    content = {problems.CONTENT_TYPE: {"schema": {"$ref": "#/components/schemas/Problem"}}}
    for operations in description["paths"].values():
        for operation in operations.values():
            operation["responses"]["default"] = {"description": "The request was refused", "content": content}
    return description


if __name__ == "__main__":
    print(json.dumps(with_routes().spec))
