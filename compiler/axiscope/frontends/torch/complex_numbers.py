"""Converters for ops on complex tensors, as rotary embeddings and spectrograms use them.

A complex tensor has a last axis of 2. An op that treats both parts alike is converted once for each.
"""

import inspect
from collections.abc import Callable, Sequence, Set
from functools import partial
from typing import Any

from axiscope.frontends.lowering.fourier import dft, stft
from axiscope.frontends.lowering.padding import pad
from axiscope.frontends.lowering.shapes import broadcast, filled, permuted, picked, reshaped, stacked
from axiscope.frontends.torch.aliasing import Tensor
from axiscope.frontends.torch.calls import Call, Converter
from axiscope.frontends.torch.reductions import root
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

# Besides the views.
_PART_BY_PART = {"add", "sub", "neg", "sum", "mean", "cat", "stack", "clone", "copy", "_to_copy", "lift_fresh_copy"}
_PART_BY_PART |= {"index", "index_select", "gather", "repeat", "flip", "roll", "slice_scatter", "zeros", "zeros_like"}
_OPERANDS = ("x", "other", "src", "tensors")
_OWN: dict[str, tuple[Callable[..., Node], bool]] = {}
Parts = tuple[Node, Node]


def holds_complex(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(holds_complex, value))
    return isinstance(value, complex) or (isinstance(value, Tensor) and value.declared.is_complex)


def converter_of(op: str, real: Converter | None, complex_ones: Set[str]) -> Converter | None:
    """`real` converts the op for real tensors, and `complex_ones` names the arguments that are not."""
    function: Callable[..., Node | list[Node]]
    if op in _OWN:
        function, is_view = partial(_with_parts, _OWN[op][0], complex_ones), _OWN[op][1]
    elif real and (op in _PART_BY_PART or real.is_view):
        function, is_view = partial(_part_by_part, real, complex_ones), real.is_view
    else:
        return None
    return Converter(function, inspect.signature(function), is_view)


def _parts(call: Call, value: Node | complex, is_complex: bool) -> Parts:
    if not isinstance(value, Node):
        return call.typed(value.real), call.typed(value.imag)
    if is_complex:
        return picked(call, value, value.type.rank - 1, 0), picked(call, value, value.type.rank - 1, 1)
    return value, filled(call, value.type.shape, 0, value.type.dtype)


def _whole(call: Call, real: Node, imaginary: Node, shape: Sequence[int] | None = None) -> Node:
    return stacked(
        call, [broadcast(call, call.typed(part), tuple(shape or call.shape)) for part in (real, imaginary)], -1
    )


def _part_by_part(real: Converter, complex_ones: Set[str], call: Call, /, **arguments: Any) -> list[Node]:
    halves: list[Sequence[Node]] = []
    for half in range(1 + call.results[0].is_complex):
        own = dict(arguments)
        for name in own.keys() & _OPERANDS:
            if isinstance(value := own[name], list):
                own[name] = [
                    _parts(call, each, each.type.rank > len(call.shape) - (call.op == "stack"))[half] for each in value
                ]
            else:
                own[name] = _parts(call, value, name in complex_ones)[half]
        results = real.function(call, **own)
        halves.append([results] if isinstance(results, Node) else results)
    if not halves[1:]:
        return list(halves[0])
    return [_whole(call, one, other, each.shape) for one, other, each in zip(*halves, call.results, strict=True)]


def _with_parts(function: Callable[..., Node], complex_ones: Set[str], call: Call, /, **arguments: Any) -> Node:
    """An operand whose annotation is `Parts` is given as such."""
    wanted = inspect.get_annotations(function)
    parts = {
        name: _parts(call, value, name in complex_ones)
        for name, value in arguments.items()
        if wanted.get(name) == Parts
    }
    return function(call, **arguments | parts)


def _own(*ops: str, is_view: bool = False) -> Callable[[Callable[..., Node]], Callable[..., Node]]:
    def register(function: Callable[..., Node]) -> Callable[..., Node]:
        _OWN.update(dict.fromkeys(ops, (function, is_view)))
        return function

    return register


@_own("view_as_complex", "view_as_real", is_view=True)
def _same(call: Call, x: Node) -> Node:
    return x


@_own("real", "imag", is_view=True)
def _part(call: Call, x: Parts) -> Node:
    return x[call.op == "imag"]


@_own("complex")
def _complex(call: Call, real: Node, imag: Node) -> Node:
    return _whole(call, real, imag)


@_own("polar")
def _polar(call: Call, abs: Node, angle: Node) -> Node:
    return _whole(call, call("multiply", abs, call("cos", angle)), call("multiply", abs, call("sin", angle)))


@_own("conj", "_conj", "conj_physical")
def _conjugate(call: Call, x: Parts) -> Node:
    return _whole(call, x[0], call("negative", x[1]))


@_own("mul")
def _multiply(call: Call, x: Parts, other: Parts) -> Node:
    a, b, c, d = map(call.typed, (*x, *other))
    real = call("subtract", call("multiply", a, c), call("multiply", b, d))
    return _whole(call, real, call("add", call("multiply", a, d), call("multiply", b, c)))


@_own("abs")
def _magnitude(call: Call, x: Parts) -> Node:
    return root(call, call("add", call("square", x[0]), call("square", x[1])), 2)


@_own("angle")
def _angle(call: Call, x: Parts) -> Node:
    return call("atan2", x[1], x[0])


@_own("fft_fft", "fft_ifft", "fft_rfft", "fft_irfft")
def _transform(call: Call, x: Node, n: int | None = None, dim: int = -1, norm: str | None = None) -> Node:
    assert call.first
    is_inverse, axis = call.op.startswith("fft_i"), normalize_axis(dim, len(call.shape))
    signal = call.typed(x) if call.first.is_complex else reshaped(call, call.typed(x), (*x.type.shape, 1))
    length = n or (call.shape if is_inverse else call.first.shape)[axis]
    result = dft(call, signal, axis, length, inverse=is_inverse, onesided="rfft" in call.op)
    power = {"ortho": 0.5, "forward": 1}.get(norm or "", 0) * (1 if is_inverse else -1)
    result = call("multiply", result, length**power) if power else result
    return result if call.results[0].is_complex else reshaped(call, result, call.shape)


@_own("stft")
def _spectrogram(
    call: Call,
    x: Node,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Node | None = None,
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Node:
    assert call.first
    expect(not (call.first.is_complex or align_to_window), "a complex signal and `align_to_window` are not supported")
    window = window or filled(call, (win_length or n_fft,), 1, call.dtype)
    spare = n_fft - window.type.shape[0]
    signal, window = (
        reshaped(call, x, (-1, x.type.shape[-1], 1)),
        pad(call, window, {0: (spare // 2, spare - spare // 2)}),
    )
    frames = stft(call, signal, hop_length or n_fft // 4, n_fft, window, onesided=onesided is not False)
    frames = call("multiply", frames, n_fft**-0.5) if normalized else frames
    return reshaped(call, permuted(call, frames, (0, 2, 1, 3)), (*call.shape, *(2,) * call.results[0].is_complex))
