"""Writes a plan for another framework, or for people. Whatever a format cannot say is in the export's notes."""

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.export.subject import Export, Subject
from axiscope.ir.printer import print_program

__all__ = ["FORMATS", "Export"]

FORMATS = ("jax", "dtensor", "tvmscript", "onnx", "markdown")


def write(subject: Subject, format: str, preview: bool) -> Export:
    if format not in FORMATS:
        offer = did_you_mean(format, FORMATS) or f" There are {', '.join(FORMATS)}."
        raise AxiscopeError(f"There is no export format `{format[:40]}`.{offer}")
    if format != "tvmscript":
        raise AxiscopeError(f"The `{format}` export is not written yet.")
    return Export("plan_tvmscript.py", "text/x-python", print_program(subject.program), ())
