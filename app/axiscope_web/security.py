"""Keep other web sites away from a server that has no login."""

import ipaddress
import secrets

from flask import Flask, Response, abort, request

from axiscope_web.settings import Settings

_GENERATED_TOKEN = secrets.token_urlsafe(24)

HEADERS = {
    # CodeMirror writes its own style elements, so only styles may be inline.
    "Content-Security-Policy": (
        "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; "
        "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # a link's address is its only secret
    "X-Content-Type-Options": "nosniff",
}


def install(app: Flask, *, loopback: bool) -> None:
    if loopback:
        app.before_request(_check_host)
    app.before_request(_check_origin)
    app.after_request(_add_headers)


def token_for(settings: Settings, *, loopback: bool) -> str | None:
    """The token that the server demands: the one that is set, or off loopback one that was made for this process.

    `create_app` calls this too. The server must print the token when `settings.token` is None, or nobody will know it.
    """
    return settings.token or (None if loopback else _GENERATED_TOKEN)


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _check_host() -> None:
    """Stop DNS rebinding: a page elsewhere can point its own name at 127.0.0.1, but must still send that name."""
    host = request.host
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    if not is_loopback(name):
        abort(403, f"This server listens on loopback and does not answer to the host {host!r}. Use localhost.")


def _check_origin() -> None:
    """Stop cross-site requests. Browsers name the calling page in Origin; scripts send none."""
    origin = request.headers.get("Origin")
    if origin is not None and origin.partition("://")[2].lower() != request.host.lower():
        abort(403, f"Pages from {origin!r} may not call this server.")


def _add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    return response
