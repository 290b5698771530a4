"""Kernels whose result is the memory of one of their operands."""

from dataclasses import replace
from typing import TypeVar

from axiscope.ir.expression import Apply, Load, checks_in, walk
from axiscope.kernels.accesses import lane_of
from axiscope.kernels.loop_ir import Block, For, If, LoopNest, Part, Register, Statement, Store, Tiles

Nest = TypeVar("Nest", bound=LoopNest)


def over(nest: Nest, operand: int | None) -> Nest:
    """A store that would put back what is there is left out, so a cache's write touches only its new slots."""
    return nest if operand is None else replace(nest, overwritten=operand, body=_block(nest.body, operand))


def _block(block: Block, operand: int) -> Block:
    return tuple(_statement(statement, operand) for statement in block)


def _statement(statement: Statement, operand: int) -> Statement:
    match statement:
        case Tiles(body=body, last=last):
            return replace(statement, body=_block(body, operand), last=_block(last, operand))
        case For(body=body) | If(body=body):
            return replace(statement, body=_block(body, operand))
        case Store(value=Apply(function="select", arguments=(is_new, value, Load() as kept))) if (
            kept.operand == operand
        ):
            is_scalar = not lane_of(is_new) and not any(isinstance(part, Register | Part) for part in walk(is_new))
            if is_scalar and not checks_in(value):
                return If(is_new, (replace(statement, value=value),))
    return statement
