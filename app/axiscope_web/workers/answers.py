"""What a planner can be asked about a request. This runs in the planner's process, which keeps its latest plans."""

import hashlib
import importlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Generic

from pydantic_core import to_json

import axiscope
from axiscope.api.comparison import compare_plans
from axiscope.api.loading import needs_download
from axiscope.api.request import parse_hardware, parse_request
from axiscope.documents.parts import Json
from axiscope.documents.plans import Plan
from axiscope.documents.serving import Serving
from axiscope.frontends.hub import FetchError
from axiscope_web.pictures import charts, drawings
from axiscope_web.storage.links import pin_commit
from axiscope_web.workers.recent import Recent
from axiscope_web.workers.worker_loop import OnProgress, Result

KEPT_PLANS = 8


class Planned:
    def __init__(self, request: Json) -> None:
        self.plan = axiscope.plan(request)
        self.pinned = pin_commit(request)

    @cached_property
    def document(self) -> Plan:
        return self.plan.to_json()

    @cached_property
    def serving(self) -> Serving:
        return self.plan.serving()


_plans: Recent[Planned] = Recent(KEPT_PLANS)


def prepare() -> None:
    """Or the first model to open would wait for this import."""
    importlib.import_module("axiscope.frontends.onnx")


@dataclass(frozen=True)
class Question(Generic[Result]):
    """A task that calls `answer` with the plan of each request. It gives None if a download is needed and forbidden."""

    answer: Callable[..., Result]
    requests: tuple[Json, ...]
    may_download: bool

    @cached_property
    def keys(self) -> list[str]:
        """Of the unsorted JSON, since order matters. A plan made without the hub may differ from one made with it."""
        texts = (json.dumps([request, self.may_download or not is_on_hub(request)]) for request in self.requests)
        return [hashlib.sha256(text.encode()).hexdigest() for text in texts]

    def __call__(self, on_progress: OnProgress) -> Result | None:
        if self.may_download or not any(map(is_on_hub, self.requests)):
            return self._answer()
        try:
            with _offline():  # for what the cache cannot foresee, such as an ONNX file's external data
                sources = (parse_request(request).program for request in self.requests)
                return None if any(map(needs_download, sources)) else self._answer()
        except FetchError:
            return None

    def _answer(self) -> Result:
        return self.answer(*map(_recall, self.keys, self.requests))


def is_on_hub(request: Json) -> bool:
    return request["program"].get("hub") is not None


def _recall(key: str, request: Json) -> Planned:
    """Once another process has fetched a newer commit of a branch, links pin that one, so it is the one to show.

    Likewise, `host` changes when the machine is calibrated.
    """
    make = partial(Planned, request)
    planned = _plans.get(key, make)
    if planned.pinned == pin_commit(request) and planned.plan.hardware == parse_hardware(
        request.get("hardware", planned.plan.request.hardware)
    ):
        return planned
    _plans.forget(key)
    return _plans.get(key, make)


@contextmanager
def _offline() -> Iterator[None]:
    """The hub's client then reads its cache and refuses every connection."""
    from huggingface_hub import constants

    before, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
    try:
        yield
    finally:
        constants.HF_HUB_OFFLINE = before


# Answers are encoded here, so that the web process only passes bytes on.


def plan(planned: Planned) -> bytes:
    return to_json(planned.document)


def explanation(planned: Planned, *, tensor: str) -> bytes:
    return to_json(planned.plan.explain(tensor))


def passes(planned: Planned) -> bytes:
    return to_json({"passes": planned.plan.passes()})


def remedies(planned: Planned) -> bytes:
    return to_json(planned.plan.remedies())


def serving(planned: Planned) -> bytes:
    return to_json(planned.serving)


def comparison(before: Planned, after: Planned) -> bytes:
    return to_json(compare_plans(before.document, after.document))


def predicted_timeline_chart(planned: Planned) -> bytes:
    chart = charts.pipeline_chart if planned.document["training"] else charts.predicted_timeline_chart
    return to_json(chart(planned.document, planned.plan.profile()))


def memory_chart(planned: Planned) -> bytes:
    if training := planned.document["training"]:
        return to_json(charts.step_memory_chart(planned.document, planned.plan.profile(), training))
    return to_json(charts.memory_chart(planned.document, planned.plan.profile()))


def traffic_chart(planned: Planned) -> bytes:
    return to_json(charts.traffic_chart(planned.document))


def roofline_chart(planned: Planned) -> bytes:
    return to_json(charts.roofline_chart(planned.document, planned.plan.profile()))


def serving_chart(planned: Planned) -> bytes:
    return to_json(charts.serving_chart(planned.serving))


def drawing(planned: Planned, *, view: drawings.View, tensor: str | None, opened: list[list[str]] | None) -> bytes:
    return drawings.draw(view, planned.plan, planned.document, tensor, opened)


def launch_check(planned: Planned, *, framework: str) -> bytes:
    return to_json(planned.plan.check_launch(framework))


def launch_reading(*, command: str, request: Json | None, framework: str | None, devices: int | None) -> bytes:
    return to_json(axiscope.read_launch(command, request, framework=framework, devices=devices))


def export_preview(planned: Planned, *, format: str) -> bytes:
    export = planned.plan.export_file(format, preview=True)
    text = export.content if isinstance(export.content, str) else None
    return to_json({"filename": export.filename, "text": text, "notes": export.notes})


def export(planned: Planned, *, format: str, path: Path) -> tuple[str, str]:
    """Write the file, which may have gigabytes of weights, and give its name and media type."""
    export = planned.plan.export_file(format)
    path.write_bytes(export.content.encode() if isinstance(export.content, str) else export.content)
    return export.filename, export.media_type
