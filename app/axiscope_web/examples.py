"""Requests that name an example, spelt out in full."""

from typing import Any

from axiscope.examples import example_request


def inline_example(request: dict[str, Any]) -> dict[str, Any]:
    """The same valid request with any example's script in place of its name, and its fields where none are given."""
    name = request["program"].get("example")
    if name is None:
        return request
    given = {field: value for field, value in request.items() if field != "program" and value is not None}
    return example_request(name) | given
