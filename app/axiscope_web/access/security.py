"""Who may call the server: its checks of Host, Origin and token, and the headers that confine its pages."""

import hmac
import ipaddress
import secrets
import socket
from functools import cache
from typing import NoReturn

from flask import Response, abort, g, request
from werkzeug.datastructures import WWWAuthenticate
from werkzeug.exceptions import Unauthorized

from axiscope_web.settings import Settings

# Every other route demands the token, so a new one is guarded until it is named here.
OPEN_ENDPOINTS = frozenset(
    ["static", "openapi.spec", "pages.index", "pages.shared", "pages.plotly_script", "pages.health"]
    + ["api.read_link", "api.examples", "api.plan", "api.explain", "api.passes", "api.compare"]
    + [f"api.chart_{chart}" for chart in ("predicted_timeline", "memory", "traffic", "roofline")]
    + [f"api.draw_{view}" for view in ("graph", "axes", "sharding")]
)

_NOTHING = "default-src 'none'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
# CodeMirror and Plotly write their own styles, so only styles may be inline.
PAGE_POLICY = (
    f"{_NOTHING}; script-src 'self'; connect-src 'self'; font-src 'self'; "
    "img-src 'self' data:; style-src 'self' 'unsafe-inline'"
)
DATA_POLICY = f"{_NOTHING}; sandbox"
HEADERS = {
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",  # a link's address is its only secret
    "X-Content-Type-Options": "nosniff",
}

_GENERATED_TOKEN = secrets.token_urlsafe(24)


def token_for(settings: Settings, *, loopback: bool) -> str | None:
    """The token that the server demands: the one that is set, or one made for this process if others can reach it.

    `create_app` calls this too. The server must print the token when `settings.token` is None, or nobody will know it.
    """
    is_shared = not loopback or settings.hosts or settings.proxies
    return settings.token or (_GENERATED_TOKEN if is_shared else None)


def is_loopback(host: str) -> bool:
    """Whether a name or address can only mean this machine. Nothing is looked up."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Gate:
    """The checks of one server. `identify` comes first."""

    def __init__(self, settings: Settings, *, loopback: bool) -> None:
        self.token = token_for(settings, loopback=loopback)
        self._hosts, self._loopback = settings.hosts, loopback

    def identify(self) -> None:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        g.is_trusted = self.token is None or (
            scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), self.token.encode())
        )

    def check_host(self) -> None:
        """Stop DNS rebinding: a page elsewhere can point its own name at this server, but must still send that name."""
        name = _without_port(request.host)
        if is_loopback(name) or name in map(_without_port, self._hosts):
            return
        # With no names to go by, the token will do: such a page cannot have it.
        if not self._loopback and (_is_address(name) or (is_trusted() and not self._hosts) or name in _own_names()):
            return
        abort(403, f"This server does not answer to the host {request.host!r}. Its names are set in AXISCOPE_HOSTS.")

    def check_origin(self) -> None:
        """Stop cross-site requests. Browsers name the calling page in Origin; scripts send none."""
        origin = request.headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() not in (request.host.lower(), *self._hosts):
            abort(403, f"Pages from {origin!r} may not call this server. Its names are set in AXISCOPE_HOSTS.")

    def check_token(self) -> None:
        if request.endpoint is not None and request.endpoint not in OPEN_ENDPOINTS and not is_trusted():
            demand_token("This")


def is_trusted() -> bool:
    """Whether the current request has the token, or the server demands none."""
    return bool(g.is_trusted)


def demand_token(subject: str) -> NoReturn:
    advice = "Send it as `Authorization: Bearer TOKEN`."
    if "Authorization" in request.headers:
        advice = "The one that was sent is wrong."
    challenge = WWWAuthenticate("Bearer", {"realm": "Axiscope"})
    raise Unauthorized(f"{subject} needs the server's token. {advice}", www_authenticate=challenge)


def add_headers(response: Response) -> Response:
    response.headers.update(HEADERS)
    is_page = response.mimetype == "text/html" or request.endpoint == "static"  # a web worker obeys its own file's
    response.headers["Content-Security-Policy"] = PAGE_POLICY if is_page else DATA_POLICY
    return response


def _without_port(host: str) -> str:
    return (host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]).lower()


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


@cache
def _own_names() -> set[str]:
    return {socket.gethostname().lower(), socket.getfqdn().lower()}
