"""A prediction as the totals and the profile of a plan."""

import itertools

import numpy as np

from axiscope.documents import plans as documents
from axiscope.passes.fusion import Group
from axiscope.passes.running_order import result_of
from axiscope.prediction.cost import Prediction
from axiscope.prediction.timeline import Event
from axiscope.sharding.redistribute import Exchange


def kind_of(exchange: Exchange) -> str:
    return "transfer" if exchange.kind == "copy" else exchange.kind


def _room(prediction: Prediction) -> float:
    return prediction.hardware.memory_bytes - prediction.hardware.reserve_bytes


def totals_of(prediction: Prediction, repeated_flops: int, tokens: int | None) -> documents.Totals:
    timeline, memory = prediction.timeline, prediction.memory
    weights, activations = memory.held[memory.fullest_at].tolist()
    return {
        "sent_bytes": int(prediction.sent_bytes.max()),
        "weight_bytes": int(prediction.weight_bytes.max()),
        "peak_bytes": prediction.peak_bytes,
        "memory": {"weights": weights, "gradients": 0, "optimizer": 0, "cache": 0, "activations": activations},
        "fits": prediction.peak_bytes <= _room(prediction),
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
    room = _room(prediction)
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
    curves: list[documents.MemoryCurve] = [
        {
            "devices": prediction.devices.ids[memory.classes == number].tolist(),
            "bytes": totals[own, number].tolist(),
            "weights": memory.held[own, number, 0].tolist(),
        }
        for number, own in enumerate(moments.reshape(len(events), totals.shape[1]).T)
    ]
    return {"steps": list(map(_step, events)), "memory": sorted(curves, key=lambda curve: curve["devices"])}
