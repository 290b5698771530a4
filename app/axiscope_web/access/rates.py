"""The limit on each client's rate of requests."""

import ipaddress
import math
import threading
import time

from cachetools import LRUCache
from flask import request
from werkzeug.exceptions import TooManyRequests

from axiscope_web.access.security import is_trusted
from axiscope_web.settings import Limit

REMEMBERED_CLIENTS = 10_000


class RateLimit:
    """A client may spend a minute's requests at once, and earns them back evenly.

    Requests with the token are counted apart, so that a stranger behind the same address cannot use up a team's.
    """

    def __init__(self, per_minute: Limit) -> None:
        self._limit = per_minute
        self._accounts: LRUCache[tuple[str, bool], tuple[float, float]] = LRUCache(REMEMBERED_CLIENTS)
        self._lock = threading.Lock()

    def check(self) -> None:
        if request.endpoint == "pages.health":  # a busy server must not be taken for a dead one
            return
        client, most = (_network(request.remote_addr or ""), is_trusted()), self._limit.value
        with self._lock:
            now = time.monotonic()
            left, then = self._accounts.get(client, (most, now))  # requests left, and when
            left = min(most, left + (now - then) * most / 60)
            self._accounts[client] = left - 1 if left >= 1 else left, now
        if left < 1:
            detail = f"The limit is {self._limit} requests a minute from one client."
            raise TooManyRequests(detail, retry_after=math.ceil((1 - left) * 60 / most))


def _network(address: str) -> str:
    """One IPv6 client commonly has a whole /64 to choose from."""
    try:
        parsed = ipaddress.IPv6Address(address)
    except ValueError:
        return address
    return str(parsed.ipv4_mapped or parsed.packed[:8].hex())
