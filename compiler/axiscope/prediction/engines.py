"""What serving engines do that makes a short step shorter: they launch some of our kernels as one.

    q_proj  k_proj  v_proj      one matmul, since they read the same tokens
    rotary  write  write        one small kernel, since nothing heavier stands between them

Each kernel keeps its place on the timeline, with the time that it adds to those that it joins.
"""

from collections.abc import Callable

from axiscope.passes.fusion import Group
from axiscope.prediction.kernels import Matmul, Stream, Work
from axiscope.sharding.legalize import Step


class Merger:
    def __init__(self, seconds_of: Callable[[Work], float]) -> None:
        self._seconds_of = seconds_of
        self._products: dict[object, Matmul] = {}  # so far, by what they multiply with weights
        self._streams: dict[Step, Stream] = {}  # so far, by the last of them

    def seconds(self, group: Group, work: Work, previous: Step | None) -> float:
        """`previous` is what the stage did last."""
        joined: Work | None = None
        if isinstance(work, Stream):
            joined = earlier = self._streams.pop(previous, None) if previous else None
            work = self._streams[group.root] = Stream(*map(sum, zip(work, earlier or (0, 0), strict=True)))
        elif isinstance(work, Matmul) and group.op == "matmul":
            tokens = next(step.operands[0] for step in group.steps if step.node.op == "matmul")
            key = tokens, work._replace(n=0, bytes=0)
            joined = product = self._products.get(key)
            if product:
                work = work._replace(n=work.n + product.n, bytes=work.bytes + product.bytes)
            self._products[key] = work
        return self._seconds_of(work) - (self._seconds_of(joined) if joined else 0)
