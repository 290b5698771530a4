"""Kernels whose result is the memory of one of their operands."""

from dataclasses import replace
from typing import TypeVar

from axiscope.ir.expression import Apply, Expr, Load, checks_in, walk
from axiscope.kernels.accesses import lane_of
from axiscope.kernels.loop_ir import Block, For, If, LoopNest, Part, Register, Statement, Store, Tiles

Nest = TypeVar("Nest", bound=LoopNest)


def over(nest: Nest, operand: int | None) -> Nest:
    """A store that would put back what is there is left out, so a cache's write touches only its new slots."""
    return nest if operand is None else replace(nest, overwritten=operand, body=_block(nest.body, operand))


def _reads_registers(value: Expr) -> bool:
    return any(isinstance(part, Register | Part) for part in walk(value))


def _block(block: Block, operand: int) -> Block:
    return tuple(_statement(statement, operand) for statement in block)


def _statement(statement: Statement, operand: int) -> Statement:
    match statement:
        case Tiles(body=body, last=last):
            return replace(statement, body=_block(body, operand), last=_block(last, operand))
        case For(variable, body, is_parallel=False):
            match _block(body, operand):
                case (If(is_new, stores),) if variable not in is_new.variables and not _reads_registers(is_new):
                    return If(is_new, (replace(statement, body=stores),))
                case changed:
                    return replace(statement, body=changed)
        case For(body=body) | If(body=body):
            return replace(statement, body=_block(body, operand))
        case Store(value=Apply(function="select", arguments=(is_new, value, Load() as kept))) if (
            kept.operand == operand
        ):
            if not (lane_of(is_new) or _reads_registers(is_new) or checks_in(value)):
                return If(is_new, (replace(statement, value=value),))
    return statement
