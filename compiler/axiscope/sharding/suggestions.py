"""Looks for one change of annotation that removes an expensive collective. Each saving is found by planning it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Node, Program
from axiscope.ir.placement import Entry, Placement
from axiscope.sharding.annotations import Rules, annotated_by, calls_on, describe
from axiscope.sharding.legalize import Step
from axiscope.sharding.neighbourhood import might_be_avoided
from axiscope.sharding.partition import Partition, Partitioner, comes_with_a_split
from axiscope.sharding.reasons import Reasons
from axiscope.sharding.redistribute import Exchange
from axiscope.sharding.volume import fullest
from axiscope.system.wording import byte_size, format_seconds

# Trials plan the whole program again, so large programs and meshes of many axes get fewer.
TRIAL_TENSORS = 6000
MOST_TRIALS = 16
MAX_SUGGESTIONS = 3


class Suggestion(NamedTuple):
    message: str
    rules: Rules  # to append
    saved_bytes: int
    saved_seconds: float  # negative if the change is slower


def suggest(
    partitioner: Partitioner, rules: Rules, partition: Partition, seconds: Callable[[Partition], float]
) -> list[Suggestion]:
    """The best change to each annotation that was tried, as rules to append. Those that keep a split come first."""
    found: list[tuple[bool, Suggestion]] = []
    for rule, (node, entry) in _trials(partitioner.program, partition).items():
        appended = [rule, *_overriding(partitioner.program, rules, rule[0])]
        try:
            changed = partitioner.partition([*rules, *appended])
        except AxiscopeError:
            continue  # The pattern also matches a tensor without that axis.
        if (saved := partition.program.sent_bytes - changed.program.sent_bytes) > 0:
            sooner = seconds(partition) - seconds(changed)
            growth = _weight_bytes(changed) - _weight_bytes(partition)
            senders = "Each device sends" if len(partitioner.meshes) == 1 else "Summed over its stages, the plan sends"
            price = f", and holds {byte_size(growth)} more of weights" if growth > 0 else ""
            old = describe(node, partition.annotations[node])
            message = f"Use `{rule[1]}` in place of {old}. {senders} {byte_size(saved)} less{price}. {_timing(sooner)}"
            found.append((entry == "R", Suggestion(message, appended, saved, sooner)))
    best: dict[str, Suggestion] = {}
    for _, suggestion in sorted(found, key=lambda item: (item[0], -item[1].saved_bytes)):
        best.setdefault(suggestion.rules[0][0], suggestion)
    return list(best.values())[:MAX_SUGGESTIONS]


def _timing(sooner: float) -> str:
    if abs(sooner) < 1e-12:
        return "The predicted time stays the same."
    change = "The predicted time falls" if sooner > 0 else "But the predicted time rises"
    return f"{change} by {format_seconds(abs(sooner))}."


def _trials(program: Program, partition: Partition) -> dict[tuple[str, Placement], tuple[Node, Entry]]:
    """As many changed rules as there is time for, each with its tensor and its new entry."""
    mesh_effort = max(len(partition.propagation.graphs) - 2, 1) ** 2
    most = max(TRIAL_TENSORS // (max(len(partition.tensors), TRIAL_TENSORS // MOST_TRIALS) * mesh_effort), 1)
    trials: dict[tuple[str, Placement], tuple[Node, Entry]] = {}
    for node, position, entry in _changes(partition):
        annotation = partition.annotations[node]
        changed = annotation.placement.with_entry(position, entry)
        trials.setdefault((annotation.rule or _bearer(program, node).name, changed), (node, entry))
        if len(trials) == most:
            break
    return trials


def _bearer(program: Program, node: Node) -> Node:
    """The tensor whose rule changes just this annotation. A rule on a parameter would change all the calls on it."""
    calls = [] if node in program.annotations else calls_on(program, node)
    return calls[0] if calls[1:] else node


def _overriding(program: Program, rules: Rules, pattern: str) -> Rules:
    """The rules that win over this one. They are repeated, so that a change acts as if it were made in place."""
    place = max((place for place, (other, _) in enumerate(rules) if other == pattern), default=len(rules))
    changed, repeated = set(annotated_by(program, pattern)), []
    for other in rules[place + 1 :]:
        if not changed.isdisjoint(annotated := annotated_by(program, other[0])):
            changed.update(annotated)
            repeated.append(other)
    return repeated


def _weight_bytes(partition: Partition) -> int:
    return sum(fullest(tensor)[0] for node, tensor in partition.tensors.items() if node.op == "weight")


def _is_suspect(partition: Partition, step: Step, exchange: Exchange) -> bool:
    return might_be_avoided(partition.structure, step) and not partition.is_sequence_parallel(step, exchange)


def _changes(partition: Partition) -> Iterator[tuple[Node, int, Entry]]:
    """Other entries for the annotations behind each collective that might be avoided, dearest first."""
    reasons = Reasons(partition)
    moves = [pair for pair in partition.program.communication if _is_suspect(partition, *pair)]
    for step, exchange in sorted(moves, key=lambda pair: -pair[1].sent_bytes):
        assert step.reader is not None
        for position in exchange.mesh_axes:
            # The later annotation, or the one on a weight, is the likelier slip.
            parties = [node for node in reasons.parties(step.reader, position)[::-1] if not partition.is_usual(node)]
            parties.sort(key=lambda node: node in partition.structure.from_inputs)
            devices = exchange.before.mesh.shape[position]
            options: list[tuple[Node, Entry]] = [
                (node, axis) for node in parties for axis, size in enumerate(node.type.shape) if size >= devices
            ]
            # Any reduction or halo goes away if nothing is split, which is no advice.
            options += [] if comes_with_a_split(step, exchange) else [(node, "R") for node in parties]
            for node, entry in options:
                if entry != partition.annotations[node].placement.entries[position]:
                    yield node, position, entry
