"""Recurrent layers, with their steps written out. The input's share of every step is one product, made beforehand."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from axiscope.frontends.lowering.activations import clamped
from axiscope.frontends.lowering.emit import Emit
from axiscope.frontends.lowering.shapes import filled, reshaped, sliced, stacked
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect

MAX_STEPS = 4096
Activation = Callable[[Node], Node]


@dataclass(frozen=True)
class Cell:
    """One direction of one layer. Weights are `[gates × hidden, features]`, and biases `[gates × hidden]`.

    `gates` says in which order they hold the gates. An LSTM has input, forget, output and cell, which PyTorch orders
    "ifco". A GRU has reset, update and new, "rzn" in PyTorch. A plain RNN has only "n".
    """

    kind: Literal["lstm", "gru", "rnn"]
    gates: str
    input_weight: Node
    hidden_weight: Node
    input_bias: Node | None = None
    hidden_bias: Node | None = None
    activations: Sequence[Activation] = ()  # for the gates, the new value and the output; by default sigmoid and tanh
    clip: float | None = None  # of what an activation is given
    resets_after_product: bool = True  # a GRU's reset gate scales the hidden weight's result, and not its operand
    couples_gates: bool = False  # an LSTM forgets as much as it takes in
    peepholes: Node | None = None  # of an LSTM, `[3 × hidden]`, for the input, output and forget gates
    projection: Node | None = None  # of an LSTM's output, `[features, hidden]`
    rounding: Activation | None = None  # of what a quantised layer's weights multiply


def recurrent(
    emit: Emit,
    cell: Cell,
    x: Node,
    initial: Sequence[Node | None] = (),
    *,
    reverse: bool = False,
    lengths: Node | None = None,
) -> tuple[Node, list[Node]]:
    """From `[steps, batch, features]`, every step's output and the last state: the hidden one, and an LSTM's cell.

    A state is `[batch, hidden]`, and zero if it is not given. Past its length, a sequence's outputs are zero.
    """
    expect(x.type.rank == 3 and cell.input_weight.type.rank == cell.hidden_weight.type.rank == 2, "a rank is wrong")
    (steps, batch, _), (rows, width), dtype = x.type.shape, cell.hidden_weight.type.shape, x.type.dtype
    expect(0 < steps <= MAX_STEPS, f"its steps are written out, so it takes 1 to {MAX_STEPS:,}, and not {steps:,}")
    hidden = rows // len(cell.gates)
    fits = rows == hidden * len(cell.gates) == cell.input_weight.type.shape[0] and (width == hidden or cell.projection)
    biases = filter(None, (cell.input_bias, cell.hidden_bias))
    expect(fits and all(bias.type.shape == (rows,) for bias in biases), "its weights and biases do not fit each other")
    state = []
    for size, given in zip((width, hidden)[: 1 + (cell.kind == "lstm")], (*initial, None, None), strict=False):
        expect(not given or given.type == ((batch, size), dtype), f"a first state must be {dtype}{[batch, size]}")
        state.append(given or filled(emit, (batch, size), 0, dtype))
    expect(not lengths or lengths.type.shape == (batch,), "it needs one length for each sequence")
    lengths = lengths and reshaped(emit, emit.cast(lengths, "int64"), (batch, 1))

    inputs = _linear(emit, cell.rounding(x) if cell.rounding else x, cell.input_weight, cell.input_bias)
    advance, outputs = _Step(emit, cell, hidden), list[Node]()
    for step in range(steps)[:: -1 if reverse else 1]:
        place = emit.constant(np.array(step, "int64"))  # as an operand, so that all the steps share their kernels
        new = advance(emit("take", inputs, place, axis=0), *state)
        outputs.append(new[0])
        if lengths:
            is_live = emit("less", place, lengths)
            outputs[-1] = emit("where", is_live, new[0], 0)
            new = [emit("where", is_live, *pair) for pair in zip(new, state, strict=True)]
        state = new
    if lengths:  # as in ONNX Runtime, an empty sequence ends in zeros
        state = [emit("where", emit("greater", lengths, 0), each, 0) for each in state]
    return stacked(emit, outputs[:: -1 if reverse else 1], 0), state


def _linear(emit: Emit, x: Node, weight: Node, bias: Node | None) -> Node:
    product = emit("matmul", x, emit("permute_dims", weight, axes=(1, 0)))
    return emit("add", product, bias) if bias else product


class _Step:
    def __init__(self, emit: Emit, cell: Cell, hidden: int) -> None:
        self._emit, self._cell, self._hidden = emit, cell, hidden
        self._projection = cell.projection and emit("permute_dims", cell.projection, axes=(1, 0))
        weight = emit("permute_dims", cell.hidden_weight, axes=(1, 0))
        self._whole = weight, cell.hidden_bias
        self._by_gate = {
            gate: (self._part(weight, gate), cell.hidden_bias and self._part(cell.hidden_bias, gate))
            for gate in (cell.gates if cell.kind == "gru" and not cell.resets_after_product else "")
        }
        expect(not cell.peepholes or cell.peepholes.type.shape == (3 * hidden,), "its peepholes do not fit")
        self._peepholes = {gate: self._part(cell.peepholes, gate, "iof") for gate in "iof" if cell.peepholes}

    def __call__(self, given: Node, *state: Node) -> list[Node]:
        if self._cell.kind == "rnn":
            return [self._activated(self._emit("add", given, self._product(state[0], *self._whole)), 0, "tanh")]
        return self._lstm(given, *state) if self._cell.kind == "lstm" else [self._gru(given, *state)]

    def _part(self, x: Node, gate: str, gates: str = "") -> Node:
        start = (gates or self._cell.gates).index(gate) * self._hidden
        return sliced(self._emit, x, {x.type.rank - 1: slice(start, start + self._hidden)})

    def _product(self, x: Node, weight: Node, bias: Node | None) -> Node:
        product = self._emit("matmul", self._cell.rounding(x) if self._cell.rounding else x, weight)
        return self._emit("add", product, bias) if bias else product

    def _activated(self, x: Node, which: int, default: str) -> Node:
        clip, activations = self._cell.clip, self._cell.activations
        x = x if clip is None or which == 2 else clamped(self._emit, x, -clip, clip)
        return activations[which](x) if activations else self._emit(default, x)

    def _lstm(self, given: Node, output: Node, memory: Node) -> list[Node]:
        emit = self._emit
        sums = emit("add", given, self._product(output, *self._whole))

        def gate(name: str, seen: Node) -> Node:
            total = self._part(sums, name)
            total = emit("add", total, emit("multiply", self._peepholes[name], seen)) if self._peepholes else total
            return self._activated(total, 0, "sigmoid")

        taken = gate("i", memory)
        kept = emit("subtract", 1, taken) if self._cell.couples_gates else gate("f", memory)
        new = self._activated(self._part(sums, "c"), 1, "tanh")
        memory = emit("add", emit("multiply", kept, memory), emit("multiply", taken, new))
        output = emit("multiply", gate("o", memory), self._activated(memory, 2, "tanh"))
        return [emit("matmul", output, self._projection) if self._projection else output, memory]

    def _gru(self, given: Node, state: Node) -> Node:
        emit = self._emit
        whole = None if self._by_gate else self._product(state, *self._whole)

        def recurring(name: str, x: Node) -> Node:
            return self._part(whole, name) if whole else self._product(x, *self._by_gate[name])

        reset, update = (
            self._activated(emit("add", self._part(given, name), recurring(name, state)), 0, "sigmoid") for name in "rz"
        )
        if whole:
            past = emit("multiply", reset, recurring("n", state))
        else:
            past = recurring("n", emit("multiply", reset, state))
        new = self._activated(emit("add", self._part(given, "n"), past), 1, "tanh")
        return emit("add", new, emit("multiply", update, emit("subtract", state, new)))
