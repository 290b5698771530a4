"""Counts the tokens that each expert gets in a checked run."""

import numpy as np

from axiscope.documents.runs import ExpertLoad
from axiscope.ir.graph import Node
from axiscope.ir.types import Array
from axiscope.sharding.legalize import ShardedProgram
from axiscope.sharding.volume import holdings


class ExpertLoads:
    """`count` watches the reference, which sees every microbatch and stores the routing that kernels may fuse."""

    def __init__(self, sharded: ShardedProgram) -> None:
        ops = (node for node in sharded.placed if node.op == "dispatch" and not node.origin)
        self._dispatches, self._tokens = {node.operands[1].name: node for node in ops}, dict[str, Array]()
        steps = (step for step in sharded.steps if step.choice and step.node.op == "grouped_matmul")
        self._products = {step.node.scope: step for step in steps if not step.node.origin}

    def count(self, node: Node, value: Array) -> Array:
        if dispatch := self._dispatches.get(node.name):
            tokens = np.count_nonzero(value.reshape(-1, value.shape[-1]), axis=0)
            self._tokens[dispatch.name] = self._tokens.get(dispatch.name, 0) + tokens
        return value

    def described(self) -> list[ExpertLoad]:
        return [self._load(node) for node in self._dispatches.values() if node.name in self._tokens]

    def _load(self, dispatch: Node) -> ExpertLoad:
        tokens = self._tokens[dispatch.name]
        groups = [ranges for ranges, _ in holdings(self._products[dispatch.scope].tensor, 0)]
        busiest = max(sum(tokens[start:stop].sum() for start, stop in ranges) for ranges in groups)
        imbalance = float(busiest * len(groups) / max(tokens.sum(), 1))
        return {"tensor": dispatch.name, "tokens": tokens.tolist(), "imbalance": imbalance}
