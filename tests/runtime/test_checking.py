"""What a check reports: the first tensor that differs, and the timeline."""

import json
from collections import Counter

import pytest

import axiscope
from axiscope import AxiscopeError
from axiscope.runtime import communicator
from programs import plan, script

TWO_SUMS = script(
    """
    first = R.matmul(x, a)
    soft = R.nn.softmax(first)
    second = R.matmul(soft, b)
    y = R.nn.softmax(second)
    return y
    """,
    x=(5, 8),
    a=(8, 6),
    b=(6, 4),
)


@pytest.mark.parametrize(("columns", "tensor", "line"), [(6, "first", 3), (4, "second", 5)])
def test_a_wrong_collective_is_named(monkeypatch, columns, tensor, line):
    combine = communicator.combine

    def lose_a_term(exchange, terms, result):
        combine(exchange, terms[:1] if result.shape[1] == columns else terms, result)

    monkeypatch.setattr(communicator, "combine", lose_a_term)
    report = plan(TWO_SUMS, 2, {"a": "S[0]", "first": "R", "b": "S[0]"}).check().to_json()
    difference = report["first_difference"]
    assert not report["matches"] and difference["max_error"] > difference["tolerance"]
    assert (difference["tensor"], difference["op"], difference["line"]) == (tensor, "matmul", line)


def test_the_timeline_has_every_kernel_and_collective_of_every_device():
    report = axiscope.plan({"program": {"example": "pipeline"}}).check()
    summary = report.to_json()
    events = summary["timeline"]["events"]
    assert summary["first_difference"] is None and "take turns" in summary["timeline"]["label"]
    assert Counter(event["device"] for event in events if event["kind"] == "transfer") == dict.fromkeys(range(4), 1)
    assert {event["device"] for event in events if event["kind"] == "collective"} == {0, 1}
    kernels = [event for event in events if event["kind"] == "kernel"]
    ends = [0, *(event["start"] + event["seconds"] for event in kernels)]
    assert all(event["start"] >= end - 1e-9 for event, end in zip(kernels, ends, strict=False))
    assert ends[-1] <= summary["run_seconds"]
    spans = [event for event in json.loads(json.dumps(report.chrome_trace()))["traceEvents"] if event["ph"] == "X"]
    assert [(span["pid"], span["dur"]) for span in spans] == [(e["device"], e["seconds"] * 1e6) for e in events]


def test_a_script_takes_no_prompt():
    with pytest.raises(AxiscopeError, match="takes a prompt"):
        plan(TWO_SUMS).check(prompt="Hello")
