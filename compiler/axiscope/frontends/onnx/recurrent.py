"""Converters for LSTM, GRU and RNN."""

from functools import partial
from typing import Literal

from axiscope.frontends.lowering.quantization import dequantize, quantize_dynamically
from axiscope.frontends.lowering.recurrent import MAX_STEPS, Activation, Cell, recurrent
from axiscope.frontends.lowering.shapes import moved, picked, reshaped, sliced, stacked
from axiscope.frontends.onnx.calls import MICROSOFT, NodeCall, converts, support
from axiscope.frontends.onnx.elementwise import ACTIVATIONS
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

# The kind, the order of the gates, and how many activations a direction has.
_CELLS: dict[str, tuple[Literal["lstm", "gru", "rnn"], str, int]] = {
    "LSTM": ("lstm", "iofc", 3),
    "GRU": ("gru", "zrn", 2),
    "RNN": ("rnn", "n", 1),
}
_PLAIN = {"relu": "nn.relu", "tanh": "tanh", "sigmoid": "sigmoid", "softplus": "nn.softplus"}


@converts(*_CELLS)
def _plain(call: NodeCall) -> list[Node]:
    return _recurrent(call, call.op_type, call.inputs[1], call.inputs[2])


@converts("DynamicQuantizeLSTM", domain=MICROSOFT)
def _quantized(call: NodeCall) -> list[Node]:
    """Its weights are `[directions, features, gates]`, and what they multiply is quantised first."""

    def widened(codes: Node, position: int) -> Node:
        expect(codes.type.rank == 3, "its weights need three axes")
        scale, zero = (
            reshaped(call, call.required(at), (codes.type.shape[0], 1, -1)) for at in (position, position + 1)
        )
        return moved(call, dequantize(call, codes, scale, zero, "float32"), 1, 2)

    _, weight, recurrence = call.takes(3, 12)
    return _recurrent(
        call,
        "LSTM",
        widened(weight, 8),
        widened(recurrence, 10),
        lambda x: dequantize(call, *quantize_dynamically(call, x), "float32"),
    )


def _recurrent(
    call: NodeCall, op: str, input_weight: Node, hidden_weight: Node, rounding: Activation | None = None
) -> list[Node]:
    (kind, gates, count), batch_first = _CELLS[op], call.flag("layout")
    direction = call.choice("direction", "forward", "reverse", "bidirectional")
    reversals = (False, True) if direction == "bidirectional" else (direction == "reverse",)
    x = call.inputs[0]
    expect(x.type.rank == hidden_weight.type.rank == 3, "its input and its weights need three axes")
    support(x.type.shape[int(batch_first)] <= MAX_STEPS, f"it has more than {MAX_STEPS:,} steps to write out")
    hidden = call.choice("hidden_size", hidden_weight.type.shape[2])
    activations, clip = _activations(call), call.attribute("clip", 0.0) or None
    expect(len(activations) >= count * len(reversals) or not activations, "it has too few `activations`")
    traits = call.flag("linear_before_reset"), call.flag("input_forget")

    def own(position: int, way: int, axis: int = 0) -> Node | None:
        given = {1: input_weight, 2: hidden_weight}.get(position) or call.optional(position)
        fits = not given or given.type.shape[axis : axis + 1] == (len(reversals),)
        expect(fits, f"its input {position} does not have an entry for each direction")
        return given and picked(call, given, axis, way)

    x, outputs, states = moved(call, x, int(batch_first), 0), [], []
    for way, reverse in enumerate(reversals):
        weight, recurrence, biases = own(1, way), own(2, way), own(3, way)
        assert weight and recurrence
        expect(not biases or biases.type.rank == 1, "its biases need two axes")
        halves = slice(len(gates) * hidden), slice(len(gates) * hidden, None)
        first, second = (biases and sliced(call, biases, {0: half}) for half in halves)
        chosen = activations[way * count : (way + 1) * count]
        cell = Cell(
            kind, gates, weight, recurrence, first, second, chosen, clip, *traits, own(7, way), rounding=rounding
        )
        initial = [own(position, way, int(batch_first)) for position in (5, 6)]
        output, state = recurrent(call, cell, x, initial, reverse=reverse, lengths=call.optional(4))
        outputs.append(output)
        states.append(state)
    everything = stacked(call, outputs, 1)
    last = (stacked(call, each, int(batch_first)) for each in zip(*states, strict=True))
    return [moved(call, everything, 2, 0) if batch_first else everything, *last]


def _activations(call: NodeCall) -> list[Activation]:
    """Those that have an alpha or a beta take the next of that list."""
    given = {name: iter(call.floats(f"activation_{name}")) for name in ("alpha", "beta")}
    known = {name.lower(): entry for name, entry in ACTIVATIONS.items()}
    known["affine"] = (
        lambda call, x, alpha, beta: call("add", call("multiply", x, alpha), beta),
        {"alpha": 1, "beta": 0},
    )
    known["scaledtanh"] = (
        lambda call, x, alpha, beta: call("multiply", call("tanh", call("multiply", x, beta)), alpha),
        {"alpha": 1, "beta": 1},
    )
    found: list[Activation] = []
    for name in (each.decode(errors="replace").lower() for each in call.attribute("activations", (b"",))):
        if not name:
            continue
        if name in _PLAIN:
            found.append(partial(call, _PLAIN[name]))
            continue
        expect(
            name in known and known[name][1].keys() <= given.keys(), f"the activation `{name[:40]}` is not supported"
        )
        function, defaults = known[name]
        values = [next(given[key], default) for key, default in defaults.items()]
        found.append(partial(lambda function, values, x: function(call, x, *values), function, values))
    return found
