"""A prediction as the totals and the profile of a plan."""

import bisect
import itertools

import numpy as np

from axiscope.documents import plans as documents
from axiscope.ir.graph import Program
from axiscope.ir.layers import family_of
from axiscope.passes.fusion import Group, result_of
from axiscope.passes.segments import Pass
from axiscope.prediction.cost import Prediction
from axiscope.prediction.memory import CACHE, GRADIENTS, OPTIMIZER, WEIGHTS
from axiscope.prediction.timeline import Event
from axiscope.sharding.redistribute import Exchange

LISTED_SAVED = 12


def kind_of(exchange: Exchange) -> str:
    return "transfer" if exchange.kind == "copy" else exchange.kind


def totals_of(prediction: Prediction, repeated_flops: int, tokens: int | None) -> documents.Totals:
    timeline = prediction.timeline
    weights, gradients, optimizer, cache, activations = prediction.memory.fullest_at.held.tolist()
    return {
        "sent_bytes": int(prediction.sent_bytes.max()),
        "weight_bytes": int(prediction.weight_bytes.max()),
        "peak_bytes": prediction.peak_bytes,
        "memory": {
            "weights": weights,
            "gradients": gradients,
            "optimizer": optimizer,
            "cache": cache,
            "activations": activations,
        },
        "fits": prediction.peak_bytes <= prediction.room,
        "flops": int(prediction.flops.max()),
        "repeated_flops": repeated_flops,
        "seconds": timeline.seconds,
        "exposed_seconds": timeline.stages[timeline.busiest].exposed,
        "bubble": timeline.bubble,
        "mfu": prediction.mfu,
        "tokens_per_second": tokens and tokens / timeline.seconds,
    }


def device_costs(prediction: Prediction) -> list[documents.DeviceCost]:
    columns = prediction.devices.ids, prediction.weight_bytes, prediction.memory.peaks, prediction.flops
    room = prediction.room
    return [
        {"device": device, "weight_bytes": weights, "peak_bytes": peak, "fits": peak <= room, "flops": int(flops)}
        for device, weights, peak, flops in zip(*(column.tolist() for column in columns), strict=True)
    ]


def _step(event: Event) -> documents.StepCost:
    result, work = result_of(event.item), event.work
    return {
        "tensor": result.node.name,
        "ops": [step.node.name for step in event.item.steps] if isinstance(event.item, Group) else [],
        "kind": kind_of(result.exchange) if result.exchange else "op",
        "work": event.category,
        "stage": event.stage,
        "lane": event.lane,
        "flops": work.flops if work else 0,
        "bytes": work.bytes if work else result.exchange.sent_bytes if result.exchange else 0,
        "start": event.start,
        "seconds": event.seconds,
        "end": event.end,
        "exposed_seconds": event.exposed,
    }


def profile_of(prediction: Prediction) -> documents.Profile:
    events, memory = prediction.timeline.events, prediction.memory
    # A step also stands for what is free and comes before it, such as a slice, so that no peak is missed.
    borders = [0, *(event.moment + 1 for event in events[:-1]), len(memory.held)] if events else []
    totals = memory.held.sum(axis=2)
    moments = np.array([start + totals[start:stop].argmax(axis=0) for start, stop in itertools.pairwise(borders)], int)
    passes, numbers = prediction.timeline.passes, {each: n for n, each in enumerate(prediction.fused.passes)}
    others = memory.others.sum(axis=2)[[numbers[Pass(each.segment, each.microbatch)] for each in passes]]
    curves: list[documents.MemoryCurve] = [
        {
            "devices": prediction.devices.ids[memory.classes == number].tolist(),
            "bytes": totals[own, number].tolist(),
            "weights": memory.held[own, number, WEIGHTS].tolist(),
            "gradients": memory.held[own, number, GRADIENTS].tolist(),
            "optimizer": memory.held[own, number, OPTIMIZER].tolist(),
            "cache": memory.held[own, number, CACHE].tolist(),
            "others": others[:, number].tolist(),
        }
        for number, own in enumerate(moments.reshape(len(events), totals.shape[1]).T)
    ]
    issued, segments = [event.moment for event in events], prediction.fused.segments
    steps = [[bisect.bisect_left(issued, end) for end in (each.start, each.stop)] for each in prediction.fused.moments]
    return {
        "steps": list(map(_step, events)),
        "passes": [
            {
                "kind": segments[segment].kind,
                "stage": stage,
                "chunk": segments[segment].chunk,
                "microbatch": microbatch,
                "start": start,
                "end": end,
                "steps": list(steps[segment]),
            }
            for segment, microbatch, stage, start, end in passes
        ],
        "memory": sorted(curves, key=lambda curve: curve["devices"]),
    }


def training_of(program: Program, prediction: Prediction) -> documents.Training | None:
    if program.training is None:
        return None
    saved: dict[str, documents.SavedActivation] = {}
    for node, size in prediction.memory.saved.items():
        family = family_of(node.name)
        row = saved.setdefault(family, {"family": family, "tensor": node.name, "count": 0, "bytes": 0})
        row["count"], row["bytes"] = row["count"] + 1, row["bytes"] + size
    return {
        "gradients": {weight.name: gradient.name for weight, gradient in program.training.gradients.items()},
        "parameters": sum(weight.type.size for weight in program.training.gradients),
        "input_shapes": {node.name: list(program.given_type(node).shape) for node in program.graph.with_role("input")},
        "saved": sorted(saved.values(), key=lambda row: -row["bytes"])[:LISTED_SAVED],
    }
