"""The server's log: one JSON object a line, on standard error. Every process of the server calls `install` first."""

import contextlib
import json
import logging
import os
import select
from datetime import UTC, datetime

STANDARD_ERROR = 2


class JsonLines(logging.Handler):
    """A record's `extra={"fields": {...}}` join its line. JSON escapes line ends and terminal codes."""

    def __init__(self, token: str | None) -> None:
        super().__init__()
        self._token = token

    def format(self, record: logging.LogRecord) -> str:
        texts = {"message": record.getMessage()}
        if record.exc_info:
            texts["exception"] = logging.Formatter().formatException(record.exc_info)
        if self._token:  # gunicorn quotes a header that it cannot parse
            texts = {name: text.replace(self._token, "[token]") for name, text in texts.items()}
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
        }
        return json.dumps(line | texts | getattr(record, "fields", {}))

    def emit(self, record: logging.LogRecord) -> None:
        """A line is dropped if the log's disk is full or its reader has stalled: serving matters more."""
        with contextlib.suppress(OSError):
            if select.select([], [STANDARD_ERROR], [], 0)[1]:
                os.write(STANDARD_ERROR, f"{self.format(record)}\n".encode())


def install(token: str | None = None) -> None:
    """Send every logger's warnings, and Axiscope's own news, to the log. `token` is blanked wherever it appears."""
    logging.basicConfig(handlers=[JsonLines(token)], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("axiscope_web").setLevel(logging.INFO)
