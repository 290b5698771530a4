"""Evaluates training steps, unsharded."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from axiscope.ir.graph import Graph, Node, Phase, Program
from axiscope.ir.liveness import live
from axiscope.ir.types import DTYPES, Array
from axiscope.ops.reference.graphs import evaluate_graph


class Steps:
    """`given` has the whole batch, and any weights that do not come with the program."""

    def __init__(self, program: Program, given: Mapping[Node, Array]) -> None:
        assert program.training is not None
        self._graph, self._training, self._given = program.graph, program.training, given
        self._held = {node: np.asarray(read(), DTYPES[node.type.dtype]) for node, read in program.stored.items()}
        self._held |= given
        (self._loss,) = self._training.forward.outputs

    def _replacing(self, phase: Phase) -> dict[Node, Node]:
        return {node: node.replaces for node in self._graph.nodes if node.replaces and node.phase == phase}

    def _microbatches(self) -> Iterable[dict[Node, Array]]:
        count, axes = self._training.microbatches, self._training.batch_axes
        parts = {node: np.split(self._given[node], count, axis) for node, axis in axes.items()}
        return ({node: each[number] for node, each in parts.items()} for number in range(count))

    def loss(self) -> float:
        """Of the weights as they are now."""
        return float(
            np.mean([evaluate_graph(self._training.forward, self._held | each) for each in self._microbatches()])
        )

    def gradients(self, carry_on: Callable[[Node, Array], Array] | None = None) -> dict[Node, Array]:
        """Every tensor that sums over the microbatches, and then the loss and the gradients."""
        sums, totals = self._replacing("backward"), dict[Node, Array]()
        passes = Graph(tuple(node for node in self._graph.nodes if node.phase != "update"), tuple(sums))
        for inputs in self._microbatches():
            buffers = {sums[node]: total for node, total in totals.items()}
            totals = dict(zip(sums, evaluate_graph(passes, self._held | inputs | buffers, carry_on), strict=True))
        return totals | self._update([self._graph.outputs[0], *self._training.gradients.values()], totals)

    def learn(self, gradients: Mapping[Node, Array]) -> None:
        replacing = self._replacing("update")
        self._held |= {replacing[node]: value for node, value in self._update(list(replacing), gradients).items()}

    def _update(self, wanted: list[Node], totals: Mapping[Node, Array]) -> dict[Node, Array]:
        nodes = live([node for node in self._graph.nodes if node.phase == "update"], wanted)
        return dict(
            zip(wanted, evaluate_graph(Graph(tuple(nodes), tuple(wanted)), {**self._held, **totals}), strict=True)
        )
