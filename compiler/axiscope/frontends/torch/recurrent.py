"""Converters for ATen's recurrent layers and cells."""

from functools import partial
from typing import Any

from axiscope.frontends.lowering.recurrent import Cell, recurrent
from axiscope.frontends.lowering.shapes import joined, moved, picked, reshaped, stacked
from axiscope.frontends.torch.calls import Call, converts
from axiscope.ir.graph import Node

_KINDS: dict[str, Any] = {
    "lstm": ("lstm", "ifco"),
    "gru": ("gru", "rzn"),
    "rnn_tanh": ("rnn", "n"),
    "rnn_relu": ("rnn", "n"),
}


def _cell(call: Call, *weights: Node | None, projection: Node | None = None) -> Cell:
    kind, gates = _KINDS[call.op.removesuffix("_cell")]
    typed: list[Any] = [each and call.typed(each) for each in (*weights, None, None)]
    activations = [partial(call, "nn.relu")] if "relu" in call.op else []
    return Cell(kind, gates, typed[0], typed[1], typed[2], typed[3], activations=activations, projection=projection)


@converts(*(f"{kind}.input" for kind in _KINDS))
def _layers(
    call: Call,
    x: Node,
    hx: Node | list[Node],
    params: list[Node],
    has_biases: bool,
    num_layers: int,
    dropout: float,
    train: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Node]:
    """`params` has, for each layer and direction, its two weights, any biases, and any projection of an LSTM."""
    call.without_dropout(dropout * train * (num_layers > 1))
    x, directions, finals = moved(call, call.typed(x), int(batch_first), 0), 1 + bidirectional, list[list[Node]]()
    each, plain = len(params) // (num_layers * directions), 2 + 2 * has_biases
    for layer in range(num_layers):
        outputs = []
        for number in range(layer * directions, (layer + 1) * directions):
            own = params[number * each : (number + 1) * each]
            cell = _cell(call, *own[:plain], projection=call.typed(own[plain]) if own[plain:] else None)
            first = [picked(call, call.typed(state), 0, number) for state in (hx if isinstance(hx, list) else [hx])]
            output, final = recurrent(call, cell, x, first, reverse=bool(number % directions))
            outputs.append(output)
            finals.append(final)
        x = joined(call, outputs, 2)
    return [moved(call, x, 0, int(batch_first)), *(stacked(call, states, 0) for states in zip(*finals, strict=True))]


@converts(*(f"{kind}_cell" for kind in _KINDS))
def _one_step(
    call: Call,
    x: Node,
    hx: Node | list[Node],
    w_ih: Node,
    w_hh: Node,
    b_ih: Node | None = None,
    b_hh: Node | None = None,
) -> list[Node]:
    first = list(map(call.typed, hx if isinstance(hx, list) else [hx]))
    return recurrent(
        call, _cell(call, w_ih, w_hh, b_ih, b_hh), reshaped(call, call.typed(x), (1, *x.type.shape)), first
    )[1]
