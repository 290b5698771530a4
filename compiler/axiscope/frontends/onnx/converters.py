"""Every converter, by the full name of its op."""

from axiscope.frontends.onnx import (  # noqa: F401 (they fill the table)
    attention,
    elementwise,
    fused,
    fused_attention,
    layers,
    norms,
    quantized,
    recurrent,
    scatters,
    sequences,
    signals,
    views,
    windows,
)
from axiscope.frontends.onnx.calls import CONVERTERS

__all__ = ["CONVERTERS"]
