"""What a link stores: a request that will mean the same for ever."""

from contextlib import nullcontext
from typing import Any

from axiscope import AxiscopeError
from axiscope.api.request import ProgramSource
from axiscope.examples import inline_example
from axiscope.frontends.hub import resolve_commit
from axiscope_web.settings import Limit
from axiscope_web.storage.store import Database
from axiscope_web.storage.uploads import NoRoom, holding_upload


def save_link(store: Database, request: dict[str, Any], view: dict[str, Any], quota: Limit) -> str:
    """Store a valid request and return the link's id. Raises AxiscopeError if its upload is missing."""
    request = pin_commit(inline_example(request))  # examples change between releases, and branches move
    upload_id = request["program"].get("upload")
    with nullcontext() if upload_id is None else holding_upload(upload_id):
        link_id = store.add_link({"request": request, "view": view}, quota.value)
    if link_id is None:
        raise NoRoom(
            f"There is no room for this link: the limit for all links is {quota} bytes. Older ones still open."
        )
    return link_id


def pin_commit(request: dict[str, Any]) -> dict[str, Any]:
    """With a hub model's commit as its revision. For a request that has planned here, that needs no network."""
    program = request["program"]
    source = ProgramSource.model_validate(program)
    if source.hub is None:
        return request
    try:
        commit = resolve_commit(source.hub, source.revision, source.file)
    except AxiscopeError:
        return request  # it has never planned here, so this is a link to an error, and there is no plan to preserve
    return request | {"program": program | {"revision": commit}}
