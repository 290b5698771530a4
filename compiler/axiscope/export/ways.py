"""How a plan computes each op, as far as another framework can be told, and notes on what placements do not say."""

from typing import NamedTuple

from axiscope.export.text import listed
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.sharding.legalize import ShardedProgram, Step
from axiscope.sharding.partition import Partition


class Read(NamedTuple):
    held: Step
    needed: DTensor


def operands_read(program: ShardedProgram) -> dict[Node, dict[int, Read]]:
    """For each op, how it holds its operands, by their positions. Views that it reads through are left out."""
    found: dict[Node, dict[int, Read]] = {}
    for step in program.steps:
        if step.choice:
            node, reads = step.node, list(map(Read, step.operands, step.choice.needed))
            if step.form == node.form:
                found[node] = dict(enumerate(reads))  # one tensor may be held in two ways
                continue
            own = found.setdefault(node, {})
            for read in reads:
                own |= {at: read for at, operand in enumerate(node.operands) if operand is read.held.node}
    return found


def unsaid(partition: Partition, reader: str) -> list[str]:
    """Where the plan sends less than `reader` may, given only the same placements."""
    program, names = partition.program, dict[str, dict[str, None]]()
    for node, step in program.placed.items():
        if step.tensor.is_partial:
            names.setdefault("partial", {})[node.name] = None
    for step, exchange in program.communication:
        if step.reader and (step.part or exchange.is_halo):
            kind = "halo" if exchange.is_halo else "elements" if step.part == "elements" else "statistics"
            names.setdefault(kind, {})[step.reader.name] = None
    sentences = {
        "partial": "The plan keeps partial sums in {}, and finishes them later. The file cannot ask for that, so "
        f"{reader} may finish each sum where it arises.",
        "statistics": "The plan computes {} along a split axis and sends only statistics, such as each row's sum. "
        f"Placements do not say so, and {reader} may gather the axis.",
        "halo": "For the windows of {}, the plan fetches only the neighbours' borders. Placements do not say so, and "
        f"{reader} may gather the axis.",
        "elements": "For {}, the plan sends each element straight to its place in the new shape. Placements do not say "
        f"so, and {reader} may send more.",
    }
    return [sentences[kind].format(listed(list(found))) for kind, found in names.items()]
