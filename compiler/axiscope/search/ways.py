"""The ways to compute an op, as the search tells them apart and as a plan has taken them."""

from typing import NamedTuple

from axiscope.ir.dtensor import DTensor, Partial
from axiscope.ir.graph import Node
from axiscope.sharding.choices import Choice, Splits, choice_of
from axiscope.sharding.expansion import Expansion, expansion_of, flattened
from axiscope.sharding.links import OpAxes
from axiscope.sharding.partials import SUM
from axiscope.sharding.partition import Partition

Terms = frozenset[int]  # the operands that are read as partial sums on one mesh axis


class Way(NamedTuple):
    splits: Splits
    terms: tuple[Terms, ...]  # one per mesh axis
    ends: tuple[DTensor, DTensor] | None = None  # of a reshape that sends each element straight to its place


class Computation(NamedTuple):
    choice: Choice
    pieces: Expansion = ()


def computation_of(axes: OpAxes, way: Way, operands: tuple[DTensor, ...], result: DTensor) -> Computation:
    """The `operands` and the `result` are full copies."""
    if way.ends:
        return Computation(Choice(way.splits, way.ends[:1], way.ends[1]), flattened(axes.form, *way.ends))
    operands = tuple(
        operand._replace(layout=tuple(SUM if number in terms else None for terms in way.terms))
        for number, operand in enumerate(operands)
    )
    choice = choice_of(axes, operands, result, way.splits)
    return Computation(choice, expansion_of(axes, choice))


def straight(source: DTensor, target: DTensor) -> Way:
    return Way((None,) * target.mesh.rank, (frozenset(),) * target.mesh.rank, (source, target))


def ways_taken(partition: Partition) -> dict[Node, Way]:
    found: dict[Node, Way] = {}
    sources: dict[Node, DTensor] = {}
    for step in partition.program.steps:
        if step.choice and step.part == "elements":
            sources[step.node] = step.choice.needed[0]
        elif step.choice and step.node in sources:
            found[step.node] = straight(sources[step.node], step.tensor)
        elif (choice := step.op_choice or step.choice) and not step.part:
            layouts = [[needed.layout[at] for needed in choice.needed] for at in range(len(choice.splits))]
            terms = (frozenset(at for at, entry in enumerate(each) if isinstance(entry, Partial)) for each in layouts)
            found[step.node] = Way(choice.splits, tuple(terms))
    return found


def partial_axes(tensor: DTensor) -> set[int]:
    """The mesh axes over which it is a partial sum."""
    return {position for position, entry in enumerate(tensor.layout) if entry == SUM}
