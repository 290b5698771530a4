"""Keeps a thread's loops within what lavapipe runs.

lavapipe counts the turns of all the loops of a thread together, and after 65,535 it leaves each loop with no error.
A long sum would come out short. So turns are counted here, and loops are unrolled until they fit.
"""

from dataclasses import replace

from axiscope.ir.arithmetic import affine, const, variable
from axiscope.kernels.loop_ir import Block, For, If, Statement, Tiles

MAX_TURNS = 65_000
MAX_COPIES = 64
# No nest with fewer steps than this fails to fit, since at least half of the copies are made.
SURE_TO_FIT = MAX_TURNS * MAX_COPIES // 8


def within_limit(block: Block) -> Block | None:
    """The same statements with at most `MAX_TURNS` turns, or None if that would take too much code."""
    attempts = (_unrolled(block, 2**power) for power in range(MAX_COPIES.bit_length()))
    return next((attempt for attempt in attempts if turns(attempt) <= MAX_TURNS), None)


def turns(block: Block) -> int:
    """An upper bound. The test that ends a loop is a turn too, in which the body may run with its threads masked."""
    return sum(
        (each.variable.extent + 1) * (1 + turns(each.body)) if isinstance(each, For) else turns(each.body)
        for each in block
        if isinstance(each, For | If | Tiles)
    )


def _steps(block: Block) -> int:
    """How many times the innermost bodies run."""
    return sum(each.variable.extent * max(_steps(each.body), 1) for each in block if isinstance(each, For))


def _unrolled(block: Block, most: int) -> Block:
    """From the inside out, until a turn holds up to `most` of the innermost bodies."""
    statements: list[Statement] = []
    for each in block:
        if not isinstance(each, For):
            statements.append(each)
            continue
        index, body, copies = each.variable, _unrolled(each.body, most), most // max(_steps(each.body), 1)
        if copies < 2 or each.between:
            statements.append(replace(each, body=body))
            continue
        count = index.extent // copies if index.extent >= 2 * copies else 0
        counter = variable(f"{index.name}_turn", count)
        turn = tuple(Tiles(index, affine([(counter, copies)], copy), body, ()) for copy in range(copies))
        statements += [For(counter, turn)] if count else []
        statements += [Tiles(index, const(rest), body, ()) for rest in range(count * copies, index.extent)]
    return tuple(statements)
