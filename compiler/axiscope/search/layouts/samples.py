"""What each part of a model costs on one device, read off a plan with one layer of each kind."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from axiscope.ir.graph import Node
from axiscope.ir.layers import layer_of
from axiscope.ir.types import Array
from axiscope.passes.fusion import result_of
from axiscope.passes.segments import without_weights
from axiscope.prediction.cost import Prediction
from axiscope.prediction.memory import ACTIVATIONS, CACHE, GRADIENTS, OPTIMIZER, WEIGHTS
from axiscope.search.layouts.degrees import Degrees
from axiscope.sharding.volume import fullest
from axiscope.workloads.experts import INSIDE
from axiscope.workloads.loss import LOSS

# The columns of a sample. Its rows are what comes before the layers, each kind of layer, and what comes after.
FORWARD, BACKWARD = 0, 1  # seconds for one microbatch, with the collectives that nothing overlaps
LATE = 2  # the part of BACKWARD that only the weights' gradients need
OF_MODEL = 3  # FORWARD without the loss, by which stages are balanced
SAVED = 4  # bytes that a microbatch keeps for its backward pass
SAVED_LATE = 5  # and that the LATE part reads
PASSING = 6  # the most bytes of other activations at once
CACHED = 7
MATRICES = 8  # how many
SCRATCH = 9  # bytes of the 16-bit gradients that layers share, where gradients are added up whole
# Then, for the dense weights and for the experts': bytes of weights, of gradients and of state, and the update's time.
DENSE, EXPERTS = slice(10, 14), slice(14, 18)
COLUMNS = 18
RECOMPUTE = ("none", "selective", "full")


class Setting(NamedTuple):
    """All that a layer's cost depends on."""

    group: Degrees
    batch: int  # sequences at once, for each copy
    sequence: bool = False
    context: str = "gather"
    recompute: str = "none"


Sampler = Callable[[Setting], Array]


def sample_of(prediction: Prediction) -> Array:
    row_of, rows = _rows(prediction)
    found, memory, fused = np.zeros((rows, COLUMNS)), prediction.memory, prediction.fused
    late = dict.fromkeys(item for segment in fused.segments for item in without_weights(segment)[1].items)
    made = set(map(result_of, late))
    for event in prediction.timeline.events:
        step = result_of(event.item)
        seconds, row = event.seconds if event.lane == "compute" else event.exposed, found[row_of(step.node)]
        if step.phase == "update":
            row[_holder(step.node)][3] += seconds * (event.lane == "compute")
        elif not (step.exchange and step.node.is_weight_gradient):
            row[FORWARD if step.phase == "forward" else BACKWARD] += seconds
            row[LATE] += seconds * (event.item in late)
            row[OF_MODEL] += seconds * (step.phase == "forward" and not step.node.name.startswith(LOSS))
    for step, life in memory.lifetimes.items():
        if life.first <= 0 and (step in fused.prepared or not (step.choice or step.exchange)):
            row, kind, size = found[row_of(step.node)], memory.kind(step), fullest(step.tensor)[0]
            if kind in (WEIGHTS, GRADIENTS, OPTIMIZER):
                row[_holder(step.node)][kind] += size
            row[CACHED] += size * (kind == CACHE)
            row[MATRICES] += kind == WEIGHTS and step.node.type.rank > 1
    for node, size in memory.saved.items() if prediction.sharded.training else ():
        found[row_of(node), SAVED] += size
    read = {fused.aliases.get(step, step): item for item in late for step in item.operands if step not in made}
    for step, item in read.items():
        if memory.kind(step) == ACTIVATIONS:
            found[row_of(result_of(item).node), SAVED_LATE] += fullest(step.tensor)[0]
    for step in memory.scratch:
        found[row_of(step.node), SCRATCH] += fullest(step.tensor)[0]
    kept, held = found[:, SAVED].cumsum() + found[:, SCRATCH].sum(), memory.held[:, :, ACTIVATIONS].max(axis=1)
    for item, size in zip(fused.items, held.tolist(), strict=True):
        if (step := result_of(item)).phase != "update" and step not in fused.from_weights:
            number = row_of(step.node)
            found[number, PASSING] = max(found[number, PASSING], size - kept[number])
    return found


def _holder(node: Node) -> slice:
    return EXPERTS if INSIDE in node.name else DENSE


def _rows(prediction: Prediction) -> tuple[Callable[[Node], int], int]:
    numbers: dict[tuple[str, ...], int] = {}
    layers = 0
    for node in prediction.sharded.placed:
        if node.origin:
            continue
        if (layer := layer_of(node.scope)) and layer not in numbers:
            numbers[layer] = layers = layers + 1
        elif not layers and node.scope:
            numbers[node.scope] = 0
    return lambda node: numbers.get(layer_of(node.scope) or node.scope, layers + 1), layers + 2
