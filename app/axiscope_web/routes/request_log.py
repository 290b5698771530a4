"""A line in the log for each answer. It names the route's pattern, since a path holds a link's or job's secret id."""

import logging
import time

from flask import Flask, Response, g, request

logger = logging.getLogger("axiscope_web.request_log")  # the name that deployments filter their logs by


def install(app: Flask) -> None:
    app.before_request_funcs.setdefault(None, []).insert(0, _start_clock)  # before any check that may refuse
    app.after_request(_log_request)


def _start_clock() -> None:
    g.started = time.monotonic()


def _log_request(response: Response) -> Response:
    route = request.url_rule and request.url_rule.rule
    if response.status_code >= 400 or not str(route).startswith(("/healthz", "/static/")):
        fields = {
            "method": request.method,
            "route": route,
            "status": response.status_code,
            "seconds": round(time.monotonic() - g.started, 4),
            "client": request.remote_addr,
        }
        logger.info("Answered a request", extra={"fields": fields})
    return response
