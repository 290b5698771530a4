"""Reads ONNX models."""

from axiscope.frontends.onnx.reader import read_onnx

__all__ = ["read_onnx"]
