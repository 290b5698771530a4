"""The time of one collective or transfer: within each node, and then over the network cards of all its members."""

import math
from typing import NamedTuple

from axiscope.documents.hardware import Hardware

DIRECT_RAMP_BYTES = 2e5  # direct sends of more than about this leave the protocol for short messages


class Traffic(NamedTuple):
    kind: str  # all_reduce, all_gather, reduce_scatter, all_to_all, permute or transfer
    sent_bytes: int  # by the busiest device
    per_node: int  # members of the group within one node
    nodes: int


def traffic_seconds(traffic: Traffic, hardware: Hardware) -> float:
    if traffic.per_node * traffic.nodes < 2:
        return 0.0
    return hardware.collective_seconds + _waiting_seconds(traffic, hardware) + _sending_seconds(traffic, hardware)


def served_seconds(traffic: Traffic, hardware: Hardware) -> float:
    """Engines have an all-reduce of their own, with no ring to go round, and use it where it is the quicker."""
    usual, start = traffic_seconds(traffic, hardware), hardware.direct_all_reduce_seconds
    if start is None or traffic.kind != "all_reduce" or traffic.nodes > 1:
        return usual
    return min(usual, start + traffic.sent_bytes / (hardware.direct_all_reduce_speed * hardware.link_bandwidth))


def _waiting_seconds(traffic: Traffic, hardware: Hardware) -> float:
    """A ring within a node and a tree between nodes, or one step where each device sends straight to its peers."""
    kind, sent, per_node, nodes = traffic
    near, far = hardware.latency_seconds, hardware.network_latency_seconds
    far = near if far is None else far
    levels = math.ceil(math.log2(nodes))
    direct_ramp = (hardware.all_to_all_seconds or 0) * math.sqrt(sent / (sent + DIRECT_RAMP_BYTES))
    if kind in ("permute", "transfer"):
        return (far if levels else near) + direct_ramp
    if kind == "all_to_all" and hardware.all_to_all_seconds is not None:
        return near + levels * far + direct_ramp
    steps = (per_node - 1) * near + levels * far
    return steps * (2 if kind == "all_reduce" else 1) + hardware.ramp_seconds * sent / (sent + hardware.ramp_bytes)


def _sending_seconds(traffic: Traffic, hardware: Hardware) -> float:
    kind, sent, per_node, nodes = traffic
    share = hardware.link_efficiency * (1 - (1 - hardware.pair_speed) / max(per_node - 1, 1))
    if kind == "all_reduce" and per_node > 2:
        share = min(share * hardware.all_reduce_speed, 1)
    link = share * hardware.link_bandwidth
    network = hardware.network_efficiency * hardware.network_bandwidth if hardware.network_bandwidth else link
    if kind in ("permute", "transfer"):
        return sent / (link if nodes == 1 else min(link, network))  # the slowest pair sets the time
    peers = per_node * nodes - 1
    if kind == "all_to_all":
        near = sent * (per_node - 1) / peers
        # Links and cards work at once, unless there is only one fabric.
        return max(near / link, (sent - near) / network) if hardware.network_bandwidth else sent / link
    # A node's members each take a part of the tensor across the network, through a card of their own.
    far = sent * (nodes - 1) / peers
    return (sent - far) / link + far / network
