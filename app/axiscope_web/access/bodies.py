"""How the body of a request is read, and the limits on its size and nesting."""

import codecs
from contextlib import suppress
from typing import Any

from flask import Response, abort, request
from flask.json.provider import DefaultJSONProvider
from pydantic_core import from_json
from werkzeug.exceptions import ClientDisconnected

from axiscope_web.service import current_service
from axiscope_web.settings import MEBIBYTE

MAX_NESTING = 200  # the parser's own limit
MAX_VALUES = 100_000  # bodies are validated in the web process, where each value may cost a report of its own
DRAINED_BYTES = 256 * MEBIBYTE


class OrderedJson(DefaultJSONProvider):
    sort_keys = False  # the order of mesh axes and of rules is part of a request's meaning

    def loads(self, s: str | bytes, **kwargs: Any) -> Any:
        """Unlike `json.loads`, this refuses NaN, lone surrogates and deep nesting, which nothing later expects."""
        try:
            text = s.removeprefix(codecs.BOM_UTF8) if isinstance(s, bytes) else s
            return from_json(text, allow_inf_nan=False, cache_strings="keys")  # or it holds on to users' short values
        except ValueError as error:
            limit = f" Values may nest {MAX_NESTING} deep." if "recursion" in str(error) else ""
            abort(400, f"The body is not valid JSON in UTF-8: {error}.{limit}")


def check_size() -> None:
    """Refuse a body that is too large before it is parsed. One with too many bytes is not even kept."""
    setting = "max_upload_bytes" if request.endpoint == "api.create_upload" else "max_body_bytes"
    limit, length = current_service().settings.limit(setting), request.content_length or 0
    if "Transfer-Encoding" in request.headers:
        abort(411, "Send the body with a Content-Length.")
    if length > limit.value:
        abort(413, f"The body has {length:,} bytes, and the limit is {limit}.")
    if setting == "max_body_bytes" and length > MAX_VALUES and _count_values(request.get_data()) > MAX_VALUES:
        abort(413, f"The body has more than {MAX_VALUES:,} JSON values, which is the limit.")


def _count_values(text: bytes) -> int:
    """Without parsing, and only as far as the limit: a value follows each comma and opening bracket outside strings."""
    without_escapes = text.replace(b"\\\\", b"").replace(b'\\"', b"")
    between_strings = b"".join(without_escapes.split(b'"', 4 * MAX_VALUES + 4)[::2])  # a key and a value have 4 quotes
    return sum(map(between_strings.count, b",[{"))


def drain(response: Response) -> Response:
    """Many clients read no answer until they have sent everything, and would see a broken pipe for a refusal."""
    if response.status_code >= 400 and 0 < (request.content_length or 0) <= DRAINED_BYTES:
        with suppress(OSError, ClientDisconnected):
            while request.stream.read(MEBIBYTE):
                pass
    return response
