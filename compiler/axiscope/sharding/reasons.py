"""Says in plain sentences why an axis is split or whole, and why a collective is there."""

from collections.abc import Sequence
from dataclasses import replace

from axiscope.ir.dtensor import Partial, Shard
from axiscope.ir.graph import Diagnostic, Node
from axiscope.ops.attention import BY_LOG_SUM_EXP
from axiscope.sharding.annotations import describe
from axiscope.sharding.axis_graph import Edge
from axiscope.sharding.legalize import Step
from axiscope.sharding.linearity import is_linear
from axiscope.sharding.partition import Partition
from axiscope.sharding.redistribute import REDUCING, Exchange
from axiscope.sharding.structure import TensorAxis
from axiscope.system.wording import byte_size, count, listing

REDUCTIONS = {
    "add": "sum",
    "multiply": "product",
    "maximum": "maximum",
    "minimum": "minimum",
    BY_LOG_SUM_EXP: "softmax",
}
_SHOWN_HOPS = 4
_SHOWN_OPS = 8
# Asking for the whole of one of these is how sequence parallelism and full sharding say where to gather.
_GATHERING_POINTS = ("nn.layer_norm", "nn.rms_norm", "permute_dims")


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def lower_bound(unpriced: Sequence[str]) -> str:
    """The sentence that goes with any time or count of FLOPs that leaves out these ops."""
    names = [f"`{name}`" for name in unpriced[:_SHOWN_OPS]]
    names += [f"{len(unpriced) - _SHOWN_OPS} more ops"] if unpriced[_SHOWN_OPS:] else []
    return (
        f"The predicted time and the FLOPs are lower bounds: they leave out {listing(names)}, whose cost is not known."
    )


def _named(axis: TensorAxis) -> str:
    return f"`{axis[0].name}` axis {axis[1]}"


def _split_sums(step: Step, position: int) -> list[Step]:
    """The ops whose split reductions have left a tensor partial on a mesh axis."""
    found, waiting = [], [step]
    for each in waiting:
        terms = [operand for operand in each.operands if isinstance(operand.tensor.layout[position], Partial)]
        waiting += [operand for operand in dict.fromkeys(terms) if operand not in waiting]
        found += [each] * (not terms)
    return found


class Reasons:
    def __init__(self, partition: Partition) -> None:
        self._partition, self._propagation = partition, partition.propagation

    def _cause(self, node: Node, position: int) -> str:
        origin = self._propagation.origin(node, position)
        return describe(origin, self._partition.annotations[origin]) if origin else "the op's other tensors"

    def _demanding(self, op: Node, position: int) -> Node | None:
        """The inner tensor whose annotation decides how a mesh axis splits an op."""
        inner = reversed(op.spelling.inner if op.spelling else ())
        return next((node for node in inner if self._is_bound(node, position)), None)

    def _claims(self, op: Node, position: int) -> list[tuple[Node, Shard | None]]:
        """For each annotation that asks something of a mesh axis at an op, the tensor through which it does."""
        tensors = self._partition.tensors
        claims: dict[Node | None, tuple[Node, Shard | None]] = {}
        inner = self._demanding(op, position)
        for node in filter(None, (inner, *op.operands, op)):
            entry = tensors[node].layout[position] if tensors[node].mesh == tensors[op].mesh else None
            if isinstance(entry, Shard):
                claims.setdefault(self._propagation.origin(node, position), (node, entry))
            elif node in (op, inner) and self._is_bound(node, position):
                claims[node] = (node, None)
        return list(claims.values())

    def _is_bound(self, node: Node, position: int) -> bool:
        return self._propagation.is_bound(node, position)

    def parties(self, op: Node, position: int) -> list[Node]:
        """The annotated tensors whose wishes meet at an op."""
        origins = (self._propagation.origin(node, position) for node, _ in self._claims(op, position))
        return list(dict.fromkeys(origin for origin in origins if origin))

    def _wish(self, node: Node, shard: Shard | None, position: int) -> str:
        wish = f"splits {_named((node, shard.axis))}" if shard else f"keeps `{node.name}` whole"
        return f"{self._cause(node, position)} {wish}"

    def collective(self, step: Step, exchange: Exchange) -> str:
        op, node = step.reader, step.node
        assert op is not None
        if exchange.kind == "copy":
            text = f"`{op.name}` runs on {step.target} and reads `{node.name}`, which is on {step.operands[0].target}."
            return text if exchange.sent_bytes else f"{text} They share memory, so nothing is copied."
        if exchange.kind == "transfer":
            there, here = (self._partition.stages[side] for side in (node, op))
            return f"`{op.name}` runs on mesh[{here}] and reads `{node.name}`, which is on mesh[{there}]."
        names = listing(exchange.before.mesh.names[position] for position in exchange.mesh_axes)
        if step.part:
            return self._within(op, step.part, exchange, names)
        if exchange.kind in REDUCING:
            return self._reduction(step, exchange)
        if exchange.is_halo:
            causes = listing(self._cause(node, position) for position in exchange.mesh_axes)
            return (
                f"`{op.name}` slides a window over `{node.name}`, which is split on {names} by {causes}. "
                "Each device fetches only the border that its windows reach into."
            )
        if journey := _journey(node, exchange):
            causes = listing(self._cause(op, position) for position in exchange.mesh_axes)
            return f"{journey} on {names}. `{op.name}` lies that way because of {causes}."
        if op in self._partition.moved and op is not node:
            return (
                f"`{node.name}` goes from {exchange.before.placement} to {exchange.after.placement} on {names} for "
                f"`{op.name}`. The splits around it do not fit together, and here settling that sends the fewest bytes."
            )
        if op.op == "annotate_sharding" and op in self._partition.annotations:
            source = op.operands[0]
            causes = listing(self._cause(source, position) for position in exchange.mesh_axes)
            request = describe(op, self._partition.annotations[op])
            placement = self._partition.tensors[source].placement
            return f"`{source.name}` is {placement} because of {causes}, and {request} changes that on {names}."
        return self._conflict(op, step, exchange, names)

    def _within(self, op: Node, part: str, exchange: Exchange, names: str) -> str:
        source = op.operands[0]
        causes = listing(self._cause(source, position) for position in exchange.mesh_axes)
        start = f"`{source.name}` is split on {names} by {causes}"
        if part == "elements":
            return f"{start}, and `{op.name}` reshapes it across that split. Each element goes straight to its place."
        if part == "totals":
            return (
                f"{start}, and `{op.name}` is a running sum along that axis. Each device needs only the others' totals."
            )
        return f"{start}, and `{op.name}` needs a {part} along that axis. Only that {part} is sent."

    def _reduction(self, step: Step, exchange: Exchange) -> str:
        computed = step
        while computed.choice is None:
            computed = computed.operands[0]
        sums = list(
            dict.fromkeys(found for position in exchange.mesh_axes for found in _split_sums(computed, position))
        )
        if sums == [computed]:
            return self._split_sum(computed, exchange)
        names = listing(exchange.before.mesh.names[position] for position in exchange.mesh_axes)
        shown = [f"`{each.node.name}`" for each in sums[:_SHOWN_HOPS]]
        shown += [f"{len(sums) - _SHOWN_HOPS} more"] if sums[_SHOWN_HOPS:] else []
        gain = "one reduction here finishes them all" if sums[1:] else "the sum is finished here, where it is smaller"
        return (
            f"Each device has a partial sum of {listing(shown)}, from an axis that is split on {names}. The ops from "
            f"there to `{step.node.name}` are linear, so they work on those terms, and {gain}. "
            + self._why_no_later(step.node, exchange)
        )

    def _why_no_later(self, node: Node, exchange: Exchange) -> str:
        structure = self._partition.structure
        if any(self._is_bound(node, position) for position in exchange.mesh_axes):
            return f"It cannot wait, because of {describe(node, self._partition.annotations[node])}."
        if node in structure.graph.outputs:
            return "It cannot wait, because that is an output."
        for reader in structure.graph.without_inner.consumers[node]:
            places = {at for at, operand in enumerate(reader.operands) if operand is node}
            if not (reader.form and is_linear(reader.form, places)):
                return f"It cannot wait, because `{reader.name}` is not linear in it."
        return "Waiting longer would save nothing."

    def _split_sum(self, computed: Step, exchange: Exchange) -> str:
        op = computed.node
        assert computed.choice is not None
        axes, clauses = self._partition.structure.axes[op], []
        for position in exchange.mesh_axes:
            split, partial = computed.choice.splits[position], exchange.before.layout[position]
            assert split is not None
            assert isinstance(partial, Partial)
            along = [(op.operands[link.operand], link.axis) for link in axes.links if link.loop is split.loop]
            axis = next((axis for axis in along if self._propagation.graphs[position].query(axis)), along[0])
            kind, name = REDUCTIONS[partial.combiner], exchange.before.mesh.names[position]
            verb = "looks up along" if split.loop in axes.lookups else "sums over" if kind == "sum" else "reduces"
            verb = "attends along" if partial.combiner == BY_LOG_SUM_EXP else verb
            cause = self._cause(self._demanding(op, position) or axis[0], position)
            clauses.append(f"{verb} {_named(axis)}, which is split on {name} by {cause}")
        holds = "only the entries found in its own shard" if verb == "looks up along" else f"a partial {kind}"
        text = f"`{op.name}` {listing(clauses)}, so each device has {holds}."
        if verb == "attends along":
            text += " The devices' results are weighted by their log-sum-exps, so no score is sent."
        if exchange.kind == "reduce_scatter":
            causes = listing(self._cause(op, position) for position in exchange.mesh_axes)
            text += f" It needs only its own part of the total, because of {causes}."
        return text

    def _conflict(self, op: Node, step: Step, exchange: Exchange, names: str) -> str:
        wishes = [
            self._wish(*claim, position) for position in exchange.mesh_axes for claim in self._claims(op, position)
        ]
        parties = {party for position in exchange.mesh_axes for party in self.parties(op, position)}
        change = f"`{step.node.name}` goes from {exchange.before.placement} to {exchange.after.placement}"
        if len(parties) > 1 and not self._is_read_whole(op, step.node, exchange):
            every = "both" if len(parties) == 2 else "them all"
            return f"At `{op.name}` on {names}, {listing(wishes)}. The op cannot follow {every}, so {change}."
        axes = listing(str(shard.axis) for position, shard in exchange.before.shards if position in exchange.mesh_axes)
        causes = listing(self._cause(step.node, position) for position in exchange.mesh_axes)
        if step.node is op:
            wish = listing(wishes) if wishes else "no annotation splits the result"
            return f"`{op.name}` is computed split on axis {axes} over {names}, but {wish}, so {change}."
        need = "all" if exchange.kind == "all_gather" else "other parts"
        text = f"`{op.name}` needs {need} of `{step.node.name}` axis {axes}, which is split on {names} by {causes}."
        sizes = [step.node.type.shape[shard.axis] for at, shard in exchange.before.shards if at in exchange.mesh_axes]
        return f"{text} That axis has one element, so splitting it shares no work." if sizes == [1] else text

    def _is_read_whole(self, op: Node, operand: Node, exchange: Exchange) -> bool:
        """Whether the op gathers an axis whatever its other tensors ask, as a softmax does."""
        axes = self._partition.structure.axes.get(op)
        whole = {link.axis for link in (axes.passages if axes else ()) if op.operands[link.operand] is operand}
        return any(shard.axis in whole for at, shard in exchange.before.shards if at in exchange.mesh_axes)

    def conflicts(self) -> list[Diagnostic]:
        """One warning for each way in which annotations clash, however many layers repeat it."""
        clashes: dict[tuple[str, ...], list[tuple[Step, Exchange]]] = {}
        for step, exchange in self._partition.avoidable:
            assert step.reader is not None
            parties = [party for position in exchange.mesh_axes for party in self.parties(step.reader, position)]
            if parties and all(map(self._partition.is_usual, parties)):
                continue
            causes = sorted({describe(party, self._partition.annotations[party]) for party in parties})
            clashes.setdefault((exchange.kind, step.reader.op, *causes), []).append((step, exchange))
        diagnostics = []
        for (step, exchange), *others in clashes.values():
            op = step.reader
            assert op is not None
            kind = exchange.kind.replace("_", "-")
            message = f"{self.collective(step, exchange)} That {kind} sends {byte_size(exchange.sent_bytes)}."
            if others:
                total = exchange.sent_bytes + sum(other.sent_bytes for _, other in others)
                message += f" The plan has {len(others) + 1} like it, which send {byte_size(total)} in all."
            warning = Diagnostic("warning", "conflict", message, op.name, op.span.line if op.span else None)
            if self._partition.is_sequence_parallel(step, exchange):
                pattern = "The plan also reduce-scatters on that mesh axis, as sequence parallelism does."
                warning = replace(warning, severity="note", message=f"{message} {pattern}")
            elif op.op in _GATHERING_POINTS and exchange.kind == "all_gather" and op in self._partition.annotations:
                warning = replace(warning, severity="note")
            diagnostics.append(warning)
        return diagnostics + self._overruled()

    def _overruled(self) -> list[Diagnostic]:
        """Annotations on inner tensors that the op's loops do not follow, each once."""
        found: dict[str, Diagnostic] = {}
        for node, op in self._partition.structure.graph.inside.items():
            annotation, tensor = self._partition.annotations.get(node), self._partition.tensors[node]
            pairs = zip(annotation.placement.entries, tensor.layout, strict=True) if annotation else ()
            if annotation and any(
                asked not in ("?", entry.axis if isinstance(entry, Shard) else "R") for asked, entry in pairs
            ):
                cause = describe(node, annotation)
                message = (
                    f"`{node.name}` is {tensor.placement} in spite of {cause}. It is never stored, so it cannot be "
                    f"moved: it follows the loops of `{op.name}`, which are split in one way from start to end."
                )
                found.setdefault(
                    cause, Diagnostic("warning", "conflict", message, node.name, node.span and node.span.line)
                )
        return list(found.values())

    def splitting(self, axis: TensorAxis) -> list[int]:
        """The mesh axes that split a tensor axis."""
        return [position for position, shard in self._partition.tensors[axis[0]].shards if shard.axis == axis[1]]

    def route(self, axis: TensorAxis, position: int) -> list[Edge[TensorAxis]]:
        return self._propagation.graphs[position].route(axis)

    def stops(self, axis: TensorAxis) -> list[tuple[Edge[TensorAxis], str]]:
        """The edges at an axis that a split reached and did not cross, each with a sentence."""
        found = []
        for position, name in enumerate(self._partition.tensors[axis[0]].mesh.names):
            facts = self._propagation.graphs[position]
            for leaving in facts.edges(axis):
                for edge in (leaving, *(back for back in facts.edges(leaving.target) if back.target == axis)):
                    reason = self._propagation.stops[position].get(edge)
                    if reason and not facts.query(edge.target):
                        stop = f"The split of {_named(edge.source)} on {name} does not reach {_named(edge.target)}"
                        found.append((edge, f"{stop}: {reason}."))
        return list(dict.fromkeys(found))

    def axis(self, axis: TensorAxis) -> str:
        node, mesh = axis[0], self._partition.tensors[axis[0]].mesh
        sentences = []
        if new := self._partition.structure.graph.caches.get(node):
            return f"It lies as `{new.name}` does, which replaces it. {self.axis((new, axis[1]))}"
        if node in self._partition.moved:
            over = listing(mesh.names[position] for position in self.splitting(axis))
            return f"It is {f'split on {over}' if over else 'whole'} because the ops around it then send fewer bytes."
        for position in self.splitting(axis):
            if (op := self._partition.structure.graph.inside.get(node)) and not self._propagation.graphs[
                position
            ].query(axis):
                sentences.append(f"It follows a loop of `{op.name}`, which is split on {mesh.names[position]}.")
                continue
            route = self.route(axis, position)
            start = route[0].source if route else axis
            sentences.append(
                _sentence(f"{self._cause(node, position)} splits {_named(start)} on {mesh.names[position]}")
            )
            sentences.extend(self._journey(route))
        if sentences:
            return " ".join(sentences)
        if node.type.shape[axis[1]] < 2:
            return "There is nothing to split in an axis this short."
        if op := self._partition.structure.graph.inside.get(node):
            return f"It follows a loop of `{op.name}` that no mesh axis splits."
        if self._partition.tensors[node].is_partial:
            return "It is whole, but the tensor is a partial sum: each device has one term of every element."
        if blocked := [sentence for edge, sentence in self.stops(axis) if edge.target == axis]:
            return " ".join(blocked[:2])
        if any(self._propagation.graphs[position].query(axis) for position in range(mesh.rank)):
            return "A split reaches it, but another op needs it whole, and slicing a full copy is free."
        if all(self._is_bound(node, position) for position in range(mesh.rank)):
            return _sentence(f"{self._cause(node, 0)} leaves it whole")
        return "No split reaches this axis, so every device holds all of it."

    def _journey(self, route: list[Edge[TensorAxis]]) -> list[str]:
        if not route:
            return []
        *before, last = route
        sentences = []
        hops = before if last.kind == "sibling" else route
        if hops:
            shown = [_named(edge.target) for edge in hops]
            is_long = len(shown) > _SHOWN_HOPS
            way = f"{shown[0]}, and through {len(shown) - 2} more to {shown[-1]}" if is_long else ", then ".join(shown)
            sentences.append(f"It flows to {way}.")
        if last.kind == "sibling":
            pair = f"`{last.label.op.name}` sums that axis against {_named(last.target)}"
            sentences.append(f"{pair}, so both are split alike.")
        return sentences


def _journey(node: Node, exchange: Exchange) -> str | None:
    """What an all-to-all of experts' rows is for."""
    if not node.fill or exchange.kind != "all_to_all":
        return None
    before, after = (
        {shard.axis for position, shard in side.shards if position in exchange.mesh_axes}
        for side in (exchange.before, exchange.after)
    )
    if after == {0}:
        return f"Each token goes to the devices that hold its {count(node.fill.chosen, 'expert')}"
    return "The experts' results go back to the devices that hold their tokens" if before == {0} else None
