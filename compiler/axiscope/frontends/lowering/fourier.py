"""Fourier transforms, as products with their basis. A complex tensor has a last axis of 2: real and imaginary.

A transform of n points takes n² products, which suits the frames of a spectrogram and not a whole recording.
"""

import numpy as np

from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import counting, expect_small_table, moved, permuted, reshaped, sliced
from axiscope.ir.graph import Node
from axiscope.ir.types import FLOATS
from axiscope.ops.registry import expect, normalize_axis


def dft(emit: Emit, x: Node, axis: int, length: int | None = None, *, inverse: bool, onesided: bool) -> Node:
    """`x` has a last axis of 1 if it is real. It is cut or padded to `length`, and an inverse divides by that.

    One-sided, these are NumPy's `rfft` and `irfft`, and the result of the second has a last axis of 1.
    """
    _expect_signal(x)
    axis = normalize_axis(axis, x.type.rank)
    expect(axis < x.type.rank - 1, "the last axis holds the real and imaginary parts, and cannot be transformed")
    size, parts, is_folded = x.type.shape[axis], x.type.shape[-1], inverse and onesided
    length = (2 * (size - 1) if is_folded else size) if length is None else length
    expect(length > 0, "its length must be positive")
    used = min(size, length // 2 + 1 if is_folded else length)
    bins = length // 2 + 1 if onesided and not inverse else length
    rows = moved(emit, emit.widened(sliced(emit, x, {axis: slice(used)})), axis, -2)
    basis = _basis(emit, length, used, bins, parts, inverse, 1 if is_folded else 2, rows.type.dtype)
    if is_folded:  # each bin but the first and the middle one stands for its mirror image too
        copies = np.where(np.arange(used) * 2 % length, 2, 1).astype(rows.type.dtype)
        basis = emit("multiply", basis, emit.constant(copies.reshape(-1, 1, 1, 1)))
    *outer, _, _ = rows.type.shape
    matrix = reshaped(emit, permuted(emit, basis, (0, 2, 1, 3)), (used * parts, bins * basis.type.shape[3]))
    product = emit("matmul", reshaped(emit, rows, (*outer, used * parts)), matrix)
    return emit.cast(moved(emit, reshaped(emit, product, (*outer, bins, basis.type.shape[3])), -2, axis), x.type.dtype)


def stft(emit: Emit, signal: Node, step: int, length: int, window: Node | None = None, *, onesided: bool) -> Node:
    """From `[batch, samples, 1 or 2]` to `[batch, frames, bins, 2]`, with no padding."""
    _expect_signal(signal)
    expect(signal.type.rank == 3, "its signal must be [batch, samples, 1 or 2]")
    expect(step > 0 and 0 < length <= signal.type.shape[1], "its step or its frame does not fit the signal")
    expect(not window or window.type.shape == (length,), f"its window must have {length} elements")
    channels, bins = permuted(emit, emit.widened(signal), (0, 2, 1)), length // 2 + 1 if onesided else length
    parts, dtype = channels.type.shape[1], channels.type.dtype
    basis = permuted(emit, _basis(emit, length, length, bins, parts, False, 2, dtype), (1, 3, 2, 0))
    filters = reshaped(emit, basis, (2 * bins, parts, length))
    filters = emit("multiply", filters, emit.cast(window, dtype)) if window else filters
    spectra = emit("nn.conv", channels, filters, strides=(step,), padding=(0, 0), dilation=(1,), groups=1)
    batch, _, frames = spectra.type.shape
    by_frame = permuted(emit, reshaped(emit, spectra, (batch, bins, 2, frames)), (0, 3, 1, 2))
    return emit.cast(by_frame, signal.type.dtype)


def _expect_signal(x: Node) -> None:
    fits = x.type.dtype in FLOATS and x.type.rank > 1 and x.type.shape[-1] in (1, 2)
    expect(fits, f"{x.type} is not a signal, which is floating-point with a last axis of 1 or 2")


def _basis(emit: Emit, length: int, used: int, bins: int, parts: int, inverse: bool, made: int, dtype: str) -> Node:
    """`[sample, bin, part read, part made]`. Only one turn of the circle is a constant, and the rest is a lookup."""
    expect_small_table(4 * length)
    angles = np.arange(length) * (2 * np.pi / length)
    # Exact zeros, since the phase of a bin that must be real would otherwise jump between -π and π.
    cos, sin = (
        np.where(abs(wave) < 1e-12, 0, wave) for wave in (np.cos(angles), np.sin(angles if inverse else -angles))
    )
    turns = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)[:, :parts, :made] / (length if inverse else 1)
    phases = emit("floor_mod", emit("multiply", counting(emit, used, 1), counting(emit, bins)), length)
    return emit("take", emit.constant(np.ascontiguousarray(turns, dtype)), phases, axis=0)
