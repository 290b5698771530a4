"""The figures of serving: plans a prompt, and steps of decoding from the smallest batch to the largest that fits."""

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from axiscope.documents.serving import ServedBatch, Serving
from axiscope.errors import AxiscopeError
from axiscope.system.wording import count, format_bytes

if TYPE_CHECKING:
    from axiscope.api.planning import Plan

MOST_SEQUENCES = 1 << 16  # on each copy of the model
STRAIGHT_GUESSES = 5
MOST_POINTS = 8  # besides the request's own batch and the largest


def serving_of(given: "Plan") -> Serving:
    workload, parallel, dims = given.request.workload, given.request.parallel, given.program.dimensions
    if not workload.has_cache:
        raise AxiscopeError("The figures of serving need a language model with the workload `prefill` or `decode`.")
    context, batch = dims.get("context") or dims["seq"], dims["batch"]
    copies, devices = parallel.dp * parallel.fsdp if parallel else 1, len(given.sharded.devices)

    @cache
    def served(sequences: int) -> ServedBatch:
        prediction = given.under("decode", {"batch": sequences, "context": context}).prediction
        return {
            "batch": sequences,
            "token_seconds": prediction.seconds,
            "tokens_per_second_per_user": 1 / prediction.seconds,
            "tokens_per_second_per_device": sequences / prediction.seconds / devices,
            "peak_bytes": prediction.peak_bytes,
            "fits": prediction.peak_bytes <= prediction.room,
        }

    room = given.prediction.room
    most = _largest(lambda each: served(each * copies)["peak_bytes"], room)
    factor = 2 ** max(math.ceil(most.bit_length() / MOST_POINTS), 1)
    sizes = {factor**power for power in range(MOST_POINTS) if factor**power < most} | {max(most, 1)}
    prompt = given.under("prefill", {"batch": copies, "seq": context}).prediction

    notes = [
        f"Each sequence holds {count(context, 'token')}, and so does the prompt. A server that mixes prompts into "
        "its steps takes longer for each token, and needs room for their activations."
    ]
    if not most:
        excess = format_bytes(served(copies)["peak_bytes"] - room)
        notes.append(f"Not even one sequence fits: the fullest device needs {excess} more.")
    elif prompt.peak_bytes > room:
        notes.append("A prompt this long does not fit in one step. An engine would take it in chunks.")
    if most == MOST_SEQUENCES:
        notes.append(f"No batch above {most * copies:,} was tried.")
    if len(given.meshes) > 1:
        notes.append(
            "The whole batch passes through the stages together. An engine that keeps a part of it in each stage "
            "makes more tokens a second."
        )
    return {
        "context": context,
        "devices": devices,
        "first_token_seconds": prompt.seconds,
        "token_seconds": served(batch)["token_seconds"],
        "tokens_per_second_per_device": served(batch)["tokens_per_second_per_device"],
        "batch": batch,
        "largest_batch": most * copies,
        "points": list(map(served, sorted({batch, *(size * copies for size in sizes)}))),
        "notes": notes,
    }


def _largest(peak: Callable[[int], int], room: float) -> int:
    """Memory grows nearly in line with the batch, so a few guesses along that line close in on the border.

    Where rules split the batch many ways it grows in stairs, and the guesses gallop and then halve what is left.
    """
    if peak(1) > room:
        return 0
    fitting, too_large, guess, guesses = 1, MOST_SEQUENCES + 1, 16, 1
    while True:
        fitting, too_large = (guess, too_large) if peak(guess) <= room else (fitting, guess)
        if too_large == fitting + 1:
            return fitting
        low, high = (fitting, too_large) if too_large <= MOST_SEQUENCES else (1, fitting)
        slope = (peak(high) - peak(low)) / (high - low)
        ahead = int((room - peak(fitting)) / slope) if slope > 0 else fitting
        if (guesses := guesses + 1) > STRAIGHT_GUESSES:
            ahead = min(max(ahead, 2 ** (guesses - STRAIGHT_GUESSES)), (too_large - fitting) // 2)
        guess = min(fitting + max(ahead, 1), too_large - 1)
