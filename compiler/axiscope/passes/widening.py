"""What a run stores otherwise than its plan counts it.

It keeps in float32 the 16-bit values that only sharding makes a run store.

A kernel computes in float32, so an unsharded run never rounds what it fuses, nor the terms of a sum. An exchange puts
such values in memory, where they could overflow although the unsharded run does not.
"""

from collections.abc import Callable
from dataclasses import replace

from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.ir.types import working_dtype
from axiscope.passes.fusion import is_view
from axiscope.passes.running_order import on_one_device, stored_steps
from axiscope.sharding.legalize import ShardedProgram, Step


def widen(program: ShardedProgram) -> ShardedProgram:
    if not program.has_halves or (len(program.devices) == 1 and not any(step.part for step in program.steps)):
        return program
    can_overflow = any(node.type.dtype == "float16" for node in program.placed)  # bfloat16 has float32's range
    fused = _fused_when_unsharded(program) if can_overflow else set()

    def widened(step: Step, tensor: DTensor) -> DTensor:
        is_wide = tensor.is_partial or step.part not in ("", "elements") or step.node in fused
        return tensor._replace(type=tensor.type._replace(dtype=working_dtype(tensor.type.dtype))) if is_wide else tensor

    return _with_tensors(program, widened)


def with_plain_storage(program: ShardedProgram) -> ShardedProgram:
    """A run widens quantised weights, and keeps a row for every token in every expert so that none can overflow."""
    if not any(node.fill or node.packing for node in program.placed):
        return program
    return _with_tensors(program, lambda _, tensor: tensor._replace(fill=None, packing=None))


def _with_tensors(program: ShardedProgram, change: Callable[[Step, DTensor], DTensor]) -> ShardedProgram:
    new: dict[Step, Step] = {}
    for step in program.steps:
        tensor, operands = change(step, step.tensor), tuple(new[operand] for operand in step.operands)
        choice = step.choice and step.choice._replace(result=tensor)
        if choice and any(each.fill or each.packing for each in choice.needed):
            pairs = zip(choice.needed, (operand.tensor for operand in operands), strict=True)
            needed = (each._replace(fill=held.fill, packing=held.packing) for each, held in pairs)
            choice = choice._replace(needed=tuple(needed))
        exchange = step.exchange and step.exchange._replace(before=operands[0].tensor, after=tensor)
        new[step] = replace(step, tensor=tensor, operands=operands, choice=choice, exchange=exchange)
    placed, outputs = {node: new[step] for node, step in program.placed.items()}, map(new.__getitem__, program.outputs)
    return replace(program, steps=tuple(new.values()), placed=placed, outputs=tuple(outputs))


def _fused_when_unsharded(program: ShardedProgram) -> set[Node]:
    """The float16 tensors that one device would hold only in registers, unrounded."""
    whole = on_one_device(program)
    stored = stored_steps(whole)
    fused: set[Node] = set()
    for node, step in whole.placed.items():
        if node.type.dtype == "float16" and node.form and step not in stored:
            is_rounded = node.op == "astype" or (is_view(node.form) and fused.isdisjoint(node.operands))
            fused.update([] if is_rounded else [node])
    return fused
