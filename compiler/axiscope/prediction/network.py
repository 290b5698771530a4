"""The time of one collective or transfer."""

import math
from typing import NamedTuple

from axiscope.documents.hardware import Hardware


class Traffic(NamedTuple):
    kind: str  # all_reduce, all_gather, reduce_scatter, all_to_all, permute or transfer
    sent_bytes: int  # by the busiest device
    per_node: int  # members of the group within one node
    nodes: int


def traffic_seconds(traffic: Traffic, hardware: Hardware) -> float:
    kind, sent, per_node, nodes = traffic
    members = per_node * nodes
    if members < 2:
        return 0.0
    is_direct = kind in ("permute", "transfer")
    steps = 1 if is_direct else (per_node - 1 + math.ceil(math.log2(nodes))) * (2 if kind == "all_reduce" else 1)
    leaving = (nodes - 1) * (per_node if is_direct or kind == "all_to_all" else 1) / (members - 1)
    network = hardware.network_bandwidth or hardware.link_bandwidth
    return steps * hardware.latency_seconds + sent * ((1 - leaving) / hardware.link_bandwidth + leaving / network)
