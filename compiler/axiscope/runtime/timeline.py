"""What each device did during a run, and when."""

from axiscope.documents.parts import Json
from axiscope.documents.runs import Timeline


def chrome_trace(timeline: Timeline) -> Json:
    """A report's `timeline` in the Trace Event format, which Perfetto and chrome://tracing open."""
    events = timeline["events"]
    targets = {target: number for number, target in enumerate(dict.fromkeys(event["target"] for event in events))}
    lanes = sorted({(event["device"], event["target"]) for event in events})
    names = [
        {"ph": "M", "name": kind, "pid": device, "tid": targets[target], "args": {"name": name}}
        for device, target in lanes
        for kind, name in (("process_name", f"device {device}"), ("thread_name", target))
    ]
    spans = [
        {
            "ph": "X",
            "name": event["name"],
            "cat": event["kind"],
            "pid": event["device"],
            "tid": targets[event["target"]],
            "ts": event["start"] * 1e6,
            "dur": event["seconds"] * 1e6,
            "args": {"tensor": event["tensor"]},
        }
        for event in events
    ]
    return {"traceEvents": names + spans, "displayTimeUnit": "ms", "otherData": {"note": timeline["label"]}}
