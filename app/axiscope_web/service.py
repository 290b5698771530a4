"""What one server's requests share: its settings, store, job queue and recent plans."""

import json
from functools import lru_cache
from typing import Any

from flask import current_app

import axiscope
from axiscope.storage import data_directory
from axiscope_web.jobs import JobQueue
from axiscope_web.settings import Settings
from axiscope_web.store import Store

CACHED_PLANS = 8


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(data_directory())
        self.jobs = JobQueue(self.store, settings)
        self._plan_text = lru_cache(CACHED_PLANS)(lambda text: axiscope.plan(json.loads(text)))

    def plan(self, request: dict[str, Any]) -> axiscope.Plan:
        """Plan a request, or recall it. The key is the unsorted JSON, since the order of rules and axes matters."""
        return self._plan_text(json.dumps(request))


def current_service() -> Service:
    service: Service = current_app.extensions["axiscope"]
    return service
