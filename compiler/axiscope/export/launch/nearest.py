"""The layout most like a given one that a framework does run."""

import math
from collections.abc import Iterator
from itertools import product

from axiscope.export.launch.frameworks import Framework, excess
from axiscope.export.launch.layout import Layout, layout_of
from axiscope.frontends.huggingface.architecture import Architecture

_MOST_TRIED = 300  # meshes, nearest first


def nearest_layout(framework: Framework, model: Architecture, layout: Layout) -> Layout | None:
    """On as many devices if there is one, and otherwise on the nearest number that is a power of two."""
    power = 1 << (layout.devices.bit_length() - 1)
    for devices in dict.fromkeys(
        [layout.devices, *sorted((power, 2 * power), key=lambda n: abs(n - layout.devices)), 1]
    ):
        best, least = None, math.inf
        meshes = sorted((_mesh_distance(layout, mesh), mesh) for mesh in _meshes(model, layout, devices))
        for distance, mesh in meshes[:_MOST_TRIED]:
            if distance >= least:
                break
            for other in _settings(model, layout, mesh):
                total = distance + _setting_distance(layout, other)
                if (
                    total < least
                    and next(framework.limits(model, other), None) is None
                    and not excess(framework, other)
                ):
                    best, least = other, total
        if best:
            return best
    return None


def _divisors(number: int) -> list[int]:
    small = [each for each in range(1, math.isqrt(number) + 1) if number % each == 0]
    return sorted({*small, *(number // each for each in small)})


def _meshes(model: Architecture, layout: Layout, devices: int) -> Iterator[Layout]:
    """Tokens are split no further than they were, since that is a choice of another kind."""
    for pp, cp, tp in product(
        _divisors(devices), [each for each in _divisors(devices) if each <= layout.cp], _divisors(model.heads)
    ):
        if pp > model.layers or devices % (pp * cp * tp):
            continue
        copies = devices // (pp * cp * tp)
        for fsdp in {1, copies, math.gcd(copies, layout.fsdp)} if layout.kind == "train" else {1}:
            groups = _divisors(math.gcd(devices // pp, model.experts.count)) if model.experts else [1]
            for ep in {*groups, devices // pp} if model.experts and model.experts.count >= devices // pp else groups:
                yield layout._replace(pp=pp, dp=copies // fsdp, fsdp=fsdp, cp=cp, tp=tp, ep=ep)


def _settings(model: Architecture, layout: Layout, mesh: Layout) -> Iterator[Layout]:
    copies, counts = mesh.dp * mesh.fsdp, [1]
    if layout.kind == "train":
        # A batch that the copies cannot share is the one thing that no degree mends.
        batch = layout.batch if layout.batch % copies == 0 else -(-layout.batch // copies) * copies
        fitting = _divisors(min(batch // copies, 2**24))
        counts = sorted(fitting, key=lambda count: abs(math.log(count / layout.microbatches)))[:2]
        counts += [count for count in fitting if count % mesh.pp == 0][:1]
        mesh = mesh._replace(batch=batch)
    options = product({layout.sequence, not layout.sequence}, {layout.context, "gather"}, range(3), counts)
    for (sequence, context, zero, count), schedule in product(options, dict.fromkeys((layout.schedule, "1f1b"))):
        given = mesh._asdict() | {"sequence": sequence, "context": context, "zero": zero, "schedule": schedule}
        other = layout_of(layout.kind, given, {"microbatches": count}, {"batch": mesh.batch})._replace(
            length=layout.length
        )
        if other.chunks == 1 or (count % other.pp == 0 and other.pp * other.chunks <= model.layers):
            yield other


def _mesh_distance(first: Layout, second: Layout) -> float:
    """Each doubling of a degree counts one. Another `fsdp` counts little, and holding more weights counts extra."""

    def sizes(layout: Layout) -> tuple[int, ...]:
        return layout.pp, layout.dp * layout.fsdp, layout.cp, layout.tp, layout.ep

    steps = sum(abs(math.log2(one / other)) for one, other in zip(sizes(first), sizes(second), strict=True))
    growth = math.log2(
        first.pp * first.fsdp * max(first.tp, first.ep) / (second.pp * second.fsdp * max(second.tp, second.ep))
    )
    return (
        steps
        + 0.4 * (first.fsdp != second.fsdp and first.dp != second.dp)
        + 0.2 * (first.pp == 1 < second.pp)
        + max(growth, 0) / 4
    )


def _setting_distance(first: Layout, second: Layout) -> float:
    changes = sum(
        getattr(first, name) != getattr(second, name) for name in ("sequence", "context", "schedule", "microbatches")
    )
    # Less ZeRO needs more memory, and so does less `fsdp` that no ZeRO makes up for.
    wanted = max(first.zero, 2 * (second.fsdp < first.fsdp)) if second.fsdp <= first.fsdp else 0
    return (
        0.3 * changes
        + 0.2 * abs(second.zero - wanted)
        + 0.5 * (second.zero < wanted)
        + 3 * (first.batch != second.batch)
    )
