"""Writes out an `If` whose condition is constant, and a `Loop` or a `Scan` whose turns can be counted."""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import GraphProto

from axiscope.frontends.lowering.shapes import picked, stacked
from axiscope.frontends.onnx.calls import NodeCall, support
from axiscope.ir.graph import Node
from axiscope.ops.registry import expect, normalize_axis

MAX_TURNS = 4096
# Reads a subgraph with these inputs, and gives its outputs. One that nothing needs may be None.
Run = Callable[[GraphProto, Sequence[Node]], list[Node | None]]


def _holds(condition: Node) -> bool:
    expect(condition.type.size == 1 and condition.type.dtype == "bool", "its condition must be one boolean")
    support(condition.role == "constant", "its condition depends on data")
    return bool(condition.attributes["value"].item())


def _if(call: NodeCall, run: Run) -> Sequence[Node | None]:
    branches = call.attribute("else_branch"), call.attribute("then_branch")
    taken = branches[_holds(call.inputs[0])]
    expect(len(taken.output) == call.output_count, "a branch does not fit it")
    return run(taken, ())


def _loop(call: NodeCall, run: Run) -> Sequence[Node | None]:
    body, is_conditional = call.attribute("body"), bool(call.optional(1))
    turns, carried = call.integer(0, "M", MAX_TURNS + 1), call.inputs[bool(call.optional(0)) + is_conditional :]
    condition, made = call.optional(1) or call.constant(np.array(True)), list[list[Node]]()
    expect(len(body.output) == call.output_count + 1 > len(carried), "its body does not fit it")
    support(turns <= MAX_TURNS or is_conditional, f"it has more than {MAX_TURNS:,} turns to write out")
    while len(made) < turns and (not is_conditional or _holds(condition)):
        support(len(made) < MAX_TURNS, f"it has more than {MAX_TURNS:,} turns to write out")
        condition, *results = filter(
            None, run(body, [call.constant(np.array(len(made), "int64")), condition, *carried])
        )
        carried = results[: len(carried)]
        made.append(results[len(carried) :])
    support(made or len(carried) == call.output_count, "it has no turns to collect")
    return [*carried, *(stacked(call, each, 0) for each in zip(*made, strict=True))]


def _scan(call: NodeCall, run: Run) -> Sequence[Node | None]:
    support(call.opset >= 9, "it is not supported before opset 9")
    body, count = call.attribute("body"), call.attribute("num_scan_inputs")
    expect(0 < count <= len(call.inputs), "its `num_scan_inputs` does not fit it")
    carried, scanned, made = call.inputs[:-count], call.inputs[-count:], list[list[Node]]()
    collected = call.output_count - len(carried)
    axes, reversals = (call.attribute(f"scan_input_{name}", (0,) * count) for name in ("axes", "directions"))
    places, prepends = (call.attribute(f"scan_output_{name}", (0,) * collected) for name in ("axes", "directions"))
    fits = len(axes) == len(reversals) == count and len(places) == len(prepends) == collected
    expect(fits and len(body.output) == call.output_count, "its body or its axes do not fit it")
    axes = [normalize_axis(axis, x.type.rank) for axis, x in zip(axes, scanned, strict=True)]
    turns, *others = {x.type.shape[axis] for axis, x in zip(axes, scanned, strict=True)}
    expect(not others, "its inputs differ in length")
    support(0 < turns <= MAX_TURNS, f"it writes out 1 to {MAX_TURNS:,} turns, and has {turns:,}")
    for turn in range(turns):
        rows = zip(scanned, axes, reversals, strict=True)
        given = [picked(call, x, axis, turns - 1 - turn if is_reversed else turn) for x, axis, is_reversed in rows]
        results = list(filter(None, run(body, [*carried, *given])))
        carried = results[: len(carried)]
        made.append(results[len(carried) :])
    columns = zip(zip(*made, strict=True), places, prepends, strict=True)
    return [*carried, *(stacked(call, each[:: -1 if backwards else 1], axis) for each, axis, backwards in columns)]


CONTROL: dict[str, Callable[[NodeCall, Run], Sequence[Node | None]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
