"""What a plan says of a model's experts: which devices hold which."""

from collections import defaultdict

import numpy as np

from axiscope.documents.plans import ExpertGroup, Experts
from axiscope.ir.cut import Ranges
from axiscope.ir.dtensor import DTensor
from axiscope.ir.graph import Node
from axiscope.sharding.partition import Partition
from axiscope.sharding.volume import held_bytes, holdings
from axiscope.workloads.experts import INSIDE


def experts_of(partition: Partition) -> Experts | None:
    if not (fill := next((node.fill for node in partition.tensors if node.fill), None)):
        return None
    alike: dict[DTensor, list[Node]] = defaultdict(list)
    for node in partition.structure.graph.with_role("weight"):
        if INSIDE in node.name:
            alike[partition.tensors[node]].append(node)
    groups: dict[tuple[Ranges, tuple[int, ...]], ExpertGroup] = {}
    for tensor, nodes in alike.items():
        sizes = dict(zip(tensor.mesh.devices, np.broadcast_to(held_bytes(tensor), tensor.mesh.shape).flat, strict=True))
        for ranges, devices in holdings(tensor, 0):
            first: ExpertGroup = {
                "experts": list(map(list, ranges)),
                "devices": devices,
                "mesh": partition.stages[nodes[0]],
                "tensor": nodes[0].name,
                "local_bytes": 0,
            }
            group = groups.setdefault((ranges, tuple(devices)), first)
            group["local_bytes"] += len(nodes) * int(max(map(sizes.__getitem__, devices)))
    return {"count": fill.rows[0], "chosen": fill.chosen, "groups": list(groups.values())}
