"""Schedules as text, and the design spaces that the tuner searches."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from axiscope.errors import AxiscopeError

Trace = tuple[tuple[str | int, ...], ...]
MAX_STEPS = 256
MAX_TEXT = 1 << 16


class Postprocessor(NamedTuple):
    name: str
    run: Callable[[Any], object]  # takes a schedule, and raises `AxiscopeError` to refuse it


class DesignSpace(NamedTuple):
    """Each choice of one option for every knob is a candidate. Neighbouring options should behave alike."""

    knobs: Mapping[str, Sequence[Any]]
    schedule: Callable[[Mapping[str, Any]], Any]  # it has a `trace`, or else `AxiscopeError` is raised
    postprocessors: Sequence[Postprocessor]  # the cheapest refusal first


def trace_text(trace: Trace) -> str:
    return "\n".join(" ".join(map(str, step)) for step in trace)


def read_trace(given: str | Sequence[Sequence[str | int]]) -> Trace:
    """From one step a line, with `#` for comments, or from a list of steps, or from that list's JSON."""
    steps: Any = given
    if isinstance(given, str):
        if len(given) > MAX_TEXT:
            raise AxiscopeError(f"A schedule has at most {MAX_TEXT:,} characters.")
        text = given.removeprefix("\ufeff")
        if text.lstrip().startswith("["):
            try:
                steps = json.loads(text)
            except (ValueError, RecursionError) as error:
                raise AxiscopeError(f"The schedule is not valid JSON: {error}.") from None
        else:
            lines = (line.partition("#")[0].split() for line in text.splitlines())
            steps = [[int(word) if word.isdecimal() and len(word) < 16 else word for word in line] for line in lines]
            steps = [step for step in steps if step]
    if not isinstance(steps, list | tuple) or len(steps) > MAX_STEPS:
        raise AxiscopeError(f"A schedule is a list of at most {MAX_STEPS} steps.")
    for step in steps:
        if not (isinstance(step, list | tuple) and step and all(type(word) in (str, int) for word in step)):
            raise AxiscopeError('A step is a name and then its arguments, as in ["split", "i0", 6].')
    return tuple(map(tuple, steps))
