"""Converters for ONNX's Fourier transforms."""

from axiscope.frontends.lowering.fourier import dft, stft
from axiscope.frontends.lowering.shapes import reshaped
from axiscope.frontends.onnx.calls import NodeCall, converts
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect


@converts("DFT")
def _dft(call: NodeCall) -> Node:
    axis = call.attribute("axis", 1) if call.opset < 20 else call.integer(2, "axis", -2)
    length = call.integer(1, "dft_length") if call.optional(1) else None
    return dft(call, call.inputs[0], axis, length, inverse=call.flag("inverse"), onesided=call.flag("onesided"))


@converts("STFT")
def _stft(call: NodeCall) -> Node:
    signal, window = call.inputs[0], call.optional(2)
    if signal.type.rank == 2:  # PyTorch writes a real signal so, and ONNX Runtime takes it
        signal = reshaped(call, signal, (*signal.type.shape, 1))
    expect(window or call.optional(3), "it needs a `window` or a `frame_length`")
    length = call.integer(3, "frame_length", window.type.size if window else 0)
    return stft(call, signal, call.integer(1, "frame_step"), length, window, onesided=call.flag("onesided", True))
