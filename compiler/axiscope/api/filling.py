"""Plans the step with which `generate` reads a prompt: several tokens at once, and no logits.

For few sequences a step waits for its weights, so it can take more tokens in nearly the same time.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

from axiscope.api.layout import lay_out
from axiscope.sharding.legalize import ShardedProgram
from axiscope.sharding.partition import Partitioner
from axiscope.system.collector import paused_collector
from axiscope.targets.assignment import assign, insert_copies

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

LEAST_TOKENS, MOST_TOKENS = 4, 16  # of each sequence
MOST_ROWS = 32  # with more tokens in all, arithmetic sets the time
LEAST_CONTEXT = 32


@paused_collector()
def filler_of(plan: "Plan") -> ShardedProgram | None:
    """None where it would gain little, or could not share the plan's weights and caches."""
    if not plan.program.decodes or plan.program.dimensions["context"] < LEAST_CONTEXT:
        return None
    slots = min(node.type.shape[1] for node in plan.program.graph.with_role("state"))
    if (tokens := min(MOST_TOKENS, MOST_ROWS // plan.program.dimensions["batch"], slots)) < LEAST_TOKENS:
        return None
    program, meshes, expansion = lay_out(plan.request, tokens)
    partition = Partitioner(program, meshes, usual=expansion.rules if expansion else ()).partition(plan.rules)
    names = program.graph.by_name
    wishes = {names[node.name]: target for node, target in plan.assignment.wishes.items() if node.name in names}
    filler = replace(insert_copies(partition.program, assign(program.graph, wishes)), outputs=())
    return filler if _lasting(filler) == _lasting(plan.sharded) else None


def _lasting(sharded: ShardedProgram) -> dict[str, object]:
    """How the weights and the caches lie, and on which target each cache is written."""
    return {
        node.name: (step.tensor, step.target if node.replaces else None)
        for node, step in sharded.placed.items()
        if node.op == "weight" or node.replaces
    }
