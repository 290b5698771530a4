"""What one server's requests share: its settings, store, workers and recent plans."""

import json
from dataclasses import dataclass
from typing import Any

from flask import current_app
from pydantic_core import to_json

import axiscope
from axiscope.storage import data_directory
from axiscope_web.jobs import JobQueue
from axiscope_web.listings import Listings
from axiscope_web.recent import Recent
from axiscope_web.settings import Settings
from axiscope_web.store import Store

CACHED_PLANS = 8


@dataclass(frozen=True)
class Planned:
    """A plan with its document, which threads share and so must not change."""

    plan: axiscope.Plan
    document: dict[str, Any]
    encoded: bytes


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.store = Store(data_directory())
        self.jobs = JobQueue(self.store, settings)
        self.listings = Listings(settings)
        self._plans: Recent[Planned] = Recent(CACHED_PLANS)

    def plan(self, request: dict[str, Any]) -> Planned:
        """Plan a request, or recall it. The key is the unsorted JSON, since the order of rules and axes matters."""

        def compute() -> Planned:
            plan = axiscope.plan(request)
            document = plan.to_json()
            return Planned(plan, document, to_json(document))

        return self._plans.get(json.dumps(request), compute)

    def close(self) -> None:
        """Stop the workers."""
        self.jobs.close()
        self.listings.close()


def current_service() -> Service:
    service: Service = current_app.extensions["axiscope"]
    return service
