"""Writes a plan for another framework, or for people. Whatever a format cannot say is in the export's notes."""

from axiscope.errors import AxiscopeError, did_you_mean
from axiscope.export.dtensor import write_dtensor
from axiscope.export.jax import write_jax
from axiscope.export.launch import FRAMEWORKS
from axiscope.export.markdown import write_markdown
from axiscope.export.subject import Export, Subject
from axiscope.export.tvmscript import write_tvmscript

__all__ = ["ALL_FORMATS", "FORMATS", "Export", "Subject", "write"]

FORMATS = ("jax", "dtensor", "tvmscript", "onnx", "markdown")
ALL_FORMATS = (*FORMATS, *FRAMEWORKS)
_TEXTS = {"jax": write_jax, "dtensor": write_dtensor, "tvmscript": write_tvmscript, "markdown": write_markdown}


def write(subject: Subject, format: str, preview: bool) -> Export:
    """Launch settings are written from a job, by `launch.write_launch`."""
    if format not in FORMATS:
        offer = did_you_mean(str(format)[:40], ALL_FORMATS) or f" There are {', '.join(ALL_FORMATS)}."
        raise AxiscopeError(f"There is no export format `{str(format)[:40]}`.{offer}")
    if format == "onnx":
        from axiscope.export.onnx import write_onnx  # the onnx package is slow to import

        return write_onnx(subject, preview)
    return _TEXTS[format](subject)
