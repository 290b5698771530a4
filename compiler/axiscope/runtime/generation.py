"""Greedy generation on a built step of decoding."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from axiscope.errors import AxiscopeError
from axiscope.ir.graph import Program
from axiscope.ir.types import Array


def checked_prompts(program: Program, input_ids: Any, count: Any) -> Array:
    """As int64, if they and `count` new tokens suit the plan."""
    if program.model is None or not program.decodes:
        raise AxiscopeError('`generate` needs a plan with `"workload": "decode"`.')
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 0:
        raise AxiscopeError("The number of new tokens is a whole number, and not negative.")
    batch, context = program.dimensions["batch"], program.dimensions["context"]
    try:
        prompts = np.asarray(input_ids)
    except ValueError:
        raise AxiscopeError("The prompts in `input_ids` must all have the same length.") from None
    if prompts.ndim != 2 or len(prompts) != batch or not prompts.size:
        raise AxiscopeError(
            f"`input_ids` must have the shape [{batch}, length], with at least one token in each prompt, and it has "
            f"{list(prompts.shape)}."
        )
    if prompts.dtype.kind not in "iu":
        raise AxiscopeError(f"`input_ids` must be integers, and it is {prompts.dtype}.")
    length, vocabulary = prompts.shape[1], program.graph.outputs[0].type.shape[-1]
    if prompts.min() < 0 or prompts.max() >= vocabulary:
        raise AxiscopeError(f"The ids in `input_ids` must be from 0 to {vocabulary - 1:,}.")
    if length + count > context:
        raise AxiscopeError(
            f"The prompt's tokens ({length:,}) and the new ones ({count:,}) need a `context` of {length + count:,}, "
            f"and it is {context:,}."
        )
    program.model.check_length(length)
    return prompts.astype(np.int64)


class Filler(NamedTuple):
    fill: Callable[[Mapping[str, Array]], None]
    tokens: int  # that it takes at once
    end: int  # it cannot pass this position, where the shortest cache comes round


def filler_of(program: Program, tokens: int, fill: Callable[[Mapping[str, Array]], None]) -> Filler:
    return Filler(fill, tokens, min(node.type.shape[1] for node in program.graph.with_role("state")))


def greedy(
    step: Callable[[Mapping[str, Any]], list[Array]], prompts: Array, filler: Filler | None
) -> Iterator[tuple[Array, Array]]:
    """Each sequence's next token and its logits, for as long as the caller asks and the context has room."""
    position, filled = prompts.shape[1] - 1, 0
    while filler and filled + 1 < position and filled + filler.tokens <= filler.end:
        some = prompts[:, filled : filled + filler.tokens]
        # No token sees the padding's slots before a step has written them again.
        filler.fill(step_inputs(np.pad(some, ((0, 0), (0, filler.tokens - some.shape[1]))), filled))
        filled += filler.tokens
    for earlier in range(filled, position):
        step(step_inputs(prompts[:, earlier], earlier))
    tokens = prompts[:, position]
    while True:
        logits = step(step_inputs(tokens, position))[0][:, 0]
        tokens, position = logits.argmax(axis=1), position + 1
        yield tokens, logits


def step_inputs(tokens: Array, position: int) -> dict[str, Array]:
    return {"input_ids": np.ascontiguousarray(tokens.reshape(len(tokens), -1)), "position": np.array(position)}


def generate(steps: Iterator[tuple[Array, Array]], batch: int, count: int) -> Array:
    made = np.empty((batch, count), np.int64)
    for number, (tokens, logits) in zip(range(count), steps, strict=False):
        if not np.isfinite(logits[np.arange(batch), tokens]).all():  # NaN counts as the largest
            raise AxiscopeError(f"The logits of new token {number + 1} are not finite. Try a wider `dtype`.")
        made[:, number] = tokens
    return made
