"""Reads ONNX models."""

from axiscope.frontends.onnx.reader import read_onnx, read_onnx_archive
from axiscope.frontends.onnx.storage import beside

__all__ = ["beside", "read_onnx", "read_onnx_archive"]
