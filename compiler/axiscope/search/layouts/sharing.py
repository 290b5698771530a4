"""What the copies of a stage add to each part of a model: gathers, reductions, and the state that they share out."""

import math
from typing import NamedTuple

import numpy as np

from axiscope.ir.types import Array
from axiscope.search.layouts.cluster import Cluster
from axiscope.search.layouts.degrees import Degrees, divisors
from axiscope.search.layouts.samples import DENSE, EXPERTS, MATRICES


class Sharings(NamedTuple):
    """Each array has a row for each of the `ways`, and a column for each part of the model."""

    ways: list[tuple[int, int]]  # `fsdp` and `zero`
    gathering: Array  # seconds in each pass of a microbatch
    scattering: Array  # seconds in its backward pass
    reducing: Array  # seconds once a step, beside the last backward pass
    closing: Array  # seconds after that
    held: Array  # bytes
    gathered: Array  # bytes while the part is at work


def sharings_of(cluster: Cluster, degrees: Degrees, sample: Array) -> Sharings:
    (_, copies, cp, tp, _), (from_copies, from_cp, _) = degrees, degrees.expert_shares
    ways = [(fsdp, zero) for fsdp in divisors(copies) for zero in range(3 if copies * cp > fsdp else 1)]
    found, seconds = np.zeros((6, len(ways), len(sample))), cluster.seconds
    for way, (fsdp, zero) in enumerate(ways):
        from_fsdp = math.gcd(from_copies, fsdp)
        for columns, (of_dp, of_fsdp, of_cp) in (
            (DENSE, (1, 1, 1)),
            (EXPERTS, (from_copies // from_fsdp, from_fsdp, from_cp)),
        ):
            shards = ((parts := fsdp // of_fsdp, of_fsdp * cp * tp),)
            replicas = (copies // fsdp // of_dp, of_dp * fsdp * cp * tp), (cp // of_cp, of_cp * tp)
            sharers = replicas[0][0] * replicas[1][0] if zero else 1
            for row, (weights, gradients, state, update) in enumerate(sample[:, columns].tolist()):
                if not weights:
                    continue
                count = 2 if columns is EXPERTS else max(sample[row, MATRICES], 1)
                terms = min(weights, gradients)  # a microbatch's gradients have the weights' type
                summing = "reduce_scatter" if zero else "all_reduce"
                found[:, way, row] += (
                    seconds("all_gather", weights, shards, count),
                    seconds("reduce_scatter", terms, shards, count)
                    + seconds(summing, terms / parts * (zero > 1), replicas, count),
                    seconds(summing, gradients / parts * (zero < 2), replicas, count),
                    update / parts / sharers
                    + seconds("all_gather", terms / parts * bool(zero and state), replicas, count),
                    (weights + gradients / (sharers if zero > 1 else 1) + state / sharers) / parts,
                    weights + terms if parts > 1 else terms * (zero > 1),
                )
    return Sharings(ways, *found)
