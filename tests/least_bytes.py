"""How near propagation comes to the fewest bytes that any placements send.

Each small random graph has its parameters and outputs annotated at random, on one mesh axis. Brute force tries every
placement of the other tensors. It may not share a product among fewer devices, since replicating all work
sends nothing.
"""

import itertools
import math
import random

from axiscope.ir.graph import Program
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.placement import Placement
from axiscope.sharding.partition import Partitioner
from random_programs import random_program

MOST_PLANS = 300


def shared_products(partition):
    steps = (step for step in partition.program.steps if step.form and step.form.is_contraction)
    return {
        step.node
        for step in steps
        if any(
            split and split.cut.is_partition and split.loop.extent >= step.tensor.mesh.size
            for split in step.choice.splits
        )
    }


def excess(seed):
    """The bytes that the plan sends over the least, or None for a graph that has too many plans."""
    graph, choose = random_program(seed)[0], random.Random(seed)
    mesh = DeviceMesh.create((choose.choice((2, 2, 3, 4)),))

    def options(node):
        return ["R", *(axis for axis, size in enumerate(node.type.shape) if size >= mesh.size)]

    free = [node for node in graph.with_role("activation") if node not in graph.outputs]
    if not 1 < math.prod(len(options(node)) for node in free) <= MOST_PLANS:
        return None
    given = [(node.name, Placement((choose.choice(options(node)),))) for node in graph.nodes if node not in free]
    partitioner = Partitioner(Program(graph), [mesh])
    planned = partitioner.partition(given)
    least = sent = planned.program.sent_bytes
    for entries in itertools.product(*map(options, free)):
        other = partitioner.partition(
            [*given, *((node.name, Placement((each,))) for node, each in zip(free, entries, strict=True))]
        )
        if shared_products(other) >= shared_products(planned):
            least = min(least, other.program.sent_bytes)
    return sent / least if least else math.inf if sent else 1.0


def excesses(seeds):
    return {seed: found for seed in seeds if (found := excess(seed)) is not None}
