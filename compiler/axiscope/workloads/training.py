"""One training step from a forward graph: its loss, the backward pass, the sums over microbatches, and the update."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from axiscope.documents.parallel import Schedule
from axiscope.documents.workloads import Workload
from axiscope.errors import AxiscopeError
from axiscope.ir.arithmetic import add, multiply
from axiscope.ir.expression import Expr
from axiscope.ir.graph import Diagnostic, Graph, Node, Origin, Program, Training
from axiscope.ir.mesh import DeviceMesh
from axiscope.ir.types import TensorType, working_dtype
from axiscope.passes.gradient.backward import Appender, Backward, elementwise, total
from axiscope.sharding.annotations import assign_meshes, resolve_annotations
from axiscope.workloads.adamw import AdamW
from axiscope.workloads.lora import weights_matching, with_adapters
from axiscope.workloads.loss import LOSS, Loss, with_loss

MOST_LOSS_SCALE = 1024


class Microbatch(NamedTuple):
    """The forward pass of one."""

    loss: Loss
    learning: Sequence[Node]
    batch_axes: Mapping[Node, int]
    dimensions: Mapping[str, int]  # of the whole batch


def microbatch_of(
    load: Callable[[Mapping[str, int]], Program], whole: Program, workload: Workload, sharers: int
) -> Microbatch:
    """`load` gives the program again with some other sizes. The batch is also split among `sharers` devices."""
    program, axes = _divided(load, whole, workload.microbatches, sharers) if workload.microbatches > 1 else (whole, {})
    if workload.lora:
        program, learning = with_adapters(program, workload.lora)
    elif workload.trainable:
        learning = weights_matching(program.graph, workload.trainable, "trainable")
    else:
        learning = [node for node in program.graph.with_role("weight") if node.can_learn]
    return Microbatch(with_loss(_unpacked(program, learning)), learning, axes, whole.dimensions)


def _unpacked(program: Program, learning: Sequence[Node]) -> Program:
    """Only a frozen weight can stay quantised. Nodes change in place, so that whatever names them still finds them."""
    if not (packed := [weight for weight in learning if weight.packing]):
        return program
    for weight in packed:
        for node in (weight, *program.graph.consumers[weight]):
            node.packing = None
    message = (
        f"Quantised weights that learn are planned in {packed[0].type.dtype}, since updates are too small for their "
        "format. With `lora`, they stay quantised."
    )
    return replace(program, diagnostics=(*program.diagnostics, Diagnostic("note", "quantization", message)))


def _divided(
    load: Callable[[Mapping[str, int]], Program], whole: Program, parts: int, sharers: int
) -> tuple[Program, dict[Node, int]]:
    if (name := whole.batch_dimension) is None:
        raise AxiscopeError(
            "`microbatches` divides the batch, and this program has none: give the first axis of its input a "
            'symbolic size, as in `R.Tensor(("batch", 64), "float32")`, or with `dynamic_shapes` in PyTorch.'
        )
    if (batch := whole.dimensions[name]) < parts * sharers:
        shared = f" on each of {sharers:,} devices" * (sharers > 1)
        raise AxiscopeError(
            f"There are more microbatches than sequences: {parts:,} microbatches{shared} need a `{name}` of "
            f"{parts * sharers:,} or more, and it is {batch:,}."
        )
    if batch % parts:
        raise AxiscopeError(
            f"Microbatches are of equal size, and a `{name}` of {batch:,} does not divide by {parts:,}."
        )
    program, axes = load({name: batch // parts}), {}
    for node in (*program.graph.with_role("input"), *program.graph.with_role("weight")):
        sizes = list(zip(node.type.shape, whole.graph.by_name[node.name].type.shape, strict=True))
        if changed := [axis for axis, (own, full) in enumerate(sizes) if own != full]:
            if node.op == "weight" or changed[1:] or sizes[changed[0]] != (batch // parts, batch):
                raise AxiscopeError(f"`{node.name}` depends on `{name}` in a way that microbatches cannot divide.")
            axes[node] = changed[0]
    return program, axes


def _added(factor: float, dtype: str, has_buffer: bool, *operands: Expr) -> Expr:
    terms = total(dtype, *operands[has_buffer:])
    share = terms if factor == 1 else multiply(terms, factor)
    return add(operands[0], share) if has_buffer else share


def training_step(
    program: Program, microbatch: Microbatch, workload: Workload, meshes: Sequence[DeviceMesh], schedule: Schedule
) -> Program:
    """`program` is the microbatch's, perhaps in stages."""
    return _Step(program, microbatch, workload).finish(meshes, schedule)


class _Step:
    def __init__(self, program: Program, microbatch: Microbatch, workload: Workload) -> None:
        self._program, self._microbatch, self._workload = program, microbatch, workload
        self._appender, self._sums = Appender(program), dict[Node, Node]()
        chosen, (loss,) = set(microbatch.learning), program.graph.outputs
        learning = chosen | {copy for copy, weight in program.tied.items() if weight in chosen}
        # Unscaled, the gradients of a mean would sink below the range of float16.
        is_narrow = any(node.type.dtype == "float16" for node in program.graph.nodes)
        self._scale = min(1 << microbatch.loss.terms.bit_length() - 1, MOST_LOSS_SCALE) if is_narrow else 1
        self._loss = self._accumulated(LOSS, "total", loss, [loss], 1)
        backward = Backward(program, self._appender, learning, microbatch.loss.fixed, workload.recompute)
        backward.run(self._scale, self._gathered)
        for weight in microbatch.learning:
            if weight not in self._sums and (refusal := backward.refusal(weight)):
                raise refusal
        if not self._sums:
            hint = " A script's weights are its parameters after the first, or after `num_input`." * bool(
                program.source
            )
            raise AxiscopeError(f"There is nothing to train: the loss depends on no weight that learns.{hint}")

    def _gathered(self, weight: Node, terms: list[Node]) -> None:
        self._sums[weight] = self._accumulated(f"{weight.name}.grad", "sum", weight, terms, self._scale)

    def _accumulated(self, name: str, word: str, like: Node, terms: list[Node], scale: int) -> Node:
        """The mean over the microbatches, as far as it has come. Each step starts its buffer at zero."""
        type, origin = TensorType(like.type.shape, working_dtype(like.type.dtype)), Origin("gradient", like)
        buffer = self._appender.state(f"{name}_buffer", type, origin, like)
        count = self._workload.microbatches
        operands = [buffer, *terms] if count > 1 else terms
        form = elementwise(tuple([each.type for each in operands]), _added, 1 / count / scale, type.dtype, count > 1)
        summed = self._appender.op(f"{name}_{word}", "add", form, operands, origin, like)
        summed.replaces = buffer
        return summed

    def _finished(self, name: str, like: Node, sums: Sequence[Node]) -> Node:
        form = elementwise(tuple([each.type for each in sums]), total, sums[0].type.dtype)
        return self._appender.op(
            name, "add" if sums[1:] else "annotate_sharding", form, sums, Origin("update", like), like
        )

    def finish(self, meshes: Sequence[DeviceMesh], schedule: Schedule) -> Program:
        program, appender, workload = self._program, self._appender, self._workload
        appender.phase = "update"
        loss = self._finished(LOSS, program.graph.outputs[0], [self._loss])
        stages = assign_meshes(program.graph, meshes, resolve_annotations(program, meshes, ())) if meshes[1:] else {}
        optimizer = AdamW(appender, workload.learning_rate) if workload.optimizer == "adamw" else None
        copies: dict[Node, list[Node]] = {}
        for weight in self._sums:  # in the order in which they are complete
            original = program.tied.get(weight, weight)
            copies[original] = [*copies.pop(original, ()), weight]
        gradients: dict[Node, Node] = {}
        for original, tied in copies.items():
            sums = [self._sums[weight] for weight in tied]
            if tied[1:]:  # each stage finishes its own sum, and then adds the others'
                sums = [self._finished(f"{weight.name}.grad_stage", weight, [self._sums[weight]]) for weight in tied]
            for weight in tied if optimizer else [original]:
                gradients[weight] = self._finished(f"{weight.name}.grad", weight, sums)
                if optimizer:
                    optimizer.update(weight, gradients[weight], stages.get(weight, 0))
        own = {weight: gradients[weight] for weight in self._microbatch.learning if weight in gradients}
        graph = Graph((*program.graph.nodes, *appender.nodes), (loss, *(() if optimizer else own.values())))
        training = Training(program.graph, own, workload.microbatches, self._microbatch.batch_axes, schedule)
        return replace(program, graph=graph, dimensions=self._microbatch.dimensions, training=training)
