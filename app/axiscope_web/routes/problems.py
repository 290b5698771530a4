"""Every error leaves the service as an RFC 9457 problem document, or as a page for someone who followed a link."""

import errno
import sqlite3
from http import HTTPStatus
from typing import Any

from apiflask import APIFlask, HTTPError
from flask import Response, current_app, jsonify, render_template, request
from pydantic import BaseModel, Field
from werkzeug.exceptions import HTTPException

from axiscope import AxiscopeError
from axiscope_web.workers.worker_loop import TaskError

CONTENT_TYPE = "application/problem+json"
LONGEST_DETAIL = 10_000  # a refusal may quote a name of megabytes


class Problem(BaseModel):
    """Why a request was refused (RFC 9457)."""

    type: str = "about:blank"
    title: str
    status: int
    detail: str
    line: int | None = Field(default=None, description="Line of the fault in the script, from 1")
    column: int | None = Field(default=None, description="Column of the fault in the script, from 1")


def install(app: APIFlask) -> None:
    app.register_error_handler(AxiscopeError, _refused_by_compiler)
    app.register_error_handler(TaskError, _failed_in_worker)
    app.register_error_handler(HTTPError, _invalid_body)
    app.register_error_handler(HTTPException, _refused_by_http)
    app.register_error_handler(Exception, _unexpected)


def _respond(status: int, detail: str, line: int | None = None, column: int | None = None) -> Response:
    detail = detail if len(detail) <= LONGEST_DETAIL else f"{detail[:LONGEST_DETAIL]}…"
    problem = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, line=line, column=column)
    wanted = request.accept_mimetypes.best_match([CONTENT_TYPE, "text/html"])
    if wanted == "text/html" and not request.path.startswith("/api/"):
        return Response(render_template("problem.html", problem=problem), status)
    response = jsonify(problem.model_dump(exclude_none=True))
    response.status_code = status
    response.content_type = CONTENT_TYPE
    return response


def _refused_by_compiler(error: AxiscopeError) -> Response:
    return _respond(HTTPStatus.UNPROCESSABLE_ENTITY, error.message, error.line, error.column)


def _failed_in_worker(error: TaskError) -> Response:
    response = _respond(error.status, str(error))
    if error.status == HTTPStatus.SERVICE_UNAVAILABLE:
        response.headers["Retry-After"] = "1"
    return response


def _invalid_body(error: HTTPError) -> Response:
    """APIFlask reports a body that fails its schema as {location: {field: [messages]}}."""
    locations: Any = error.detail
    faults = [
        "The body must be a JSON object." if field == "_schema" else f"`{field}`: {messages[0]}."
        for fields in locations.values()
        for field, messages in fields.items()
    ]
    return _respond(error.status_code, " ".join(faults[:10]))


def _refused_by_http(error: HTTPException) -> Response:
    response = _respond(error.code or HTTPStatus.INTERNAL_SERVER_ERROR, error.description or error.name)
    response.headers.extend((name, value) for name, value in error.get_headers() if name != "Content-Type")
    return response


def _unexpected(error: Exception) -> Response:
    current_app.logger.error("A request failed", exc_info=error)
    if _is_full_disk(error):
        return _respond(HTTPStatus.INSUFFICIENT_STORAGE, "The server's disk is full, so nothing was stored.")
    return _respond(HTTPStatus.INTERNAL_SERVER_ERROR, "Axiscope met a fault of its own. The server's log has details.")


def _is_full_disk(error: Exception) -> bool:
    if isinstance(error, sqlite3.OperationalError):
        return error.sqlite_errorcode == sqlite3.SQLITE_FULL
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
