"""The calls under `R.dist`, which annotate, and under `R.ccl`, which are opaque outside a local view."""

from typing import Any

from axiscope.frontends.script.emitter import Emitter
from axiscope.frontends.script.signatures import Table
from axiscope.ir.graph import Annotation, Node
from axiscope.ir.placement import Placement
from axiscope.ir.types import TensorType
from axiscope.ops.registry import expect, normalize_axis

DISTRIBUTED = Table()
define = DISTRIBUTED.define


@define("R.dist.annotate_sharding", "R.dist.redistribute", "R.annotate_sharding", "R.redistribute")
def _annotate_sharding(emit: Emitter, input: Node, device_mesh: Any, placement: str) -> Node:
    return emit.annotate(emit("annotate_sharding", input), emit.annotation(device_mesh, placement))


@define("R.dist.redistribute_replica_to_shard")
def _replica_to_shard(emit: Emitter, input: Node, num_workers: int, axis: int) -> Node:
    mesh = emit.annotations[input].mesh if input in emit.annotations else 0
    fits = mesh >= len(emit.meshes) or emit.meshes[mesh].size == num_workers
    expect(fits, f"`num_workers` is not the number of devices in mesh[{mesh}].")
    placement = Placement((normalize_axis(axis, input.type.rank),))
    return emit.annotate(emit("annotate_sharding", input), Annotation(placement, mesh, emit.builder.span))


@define("R.ccl.allreduce")
def _allreduce(emit: Emitter, x: Node, op_type: str = "sum", in_group: bool = True) -> Node:
    if x in emit.terms and op_type == "sum":
        emit.finished.add(total := emit("annotate_sharding", x))
        return emit.annotate(total, emit.terms[x])
    return emit.opaque(x.type, "ccl.allreduce", (x, op_type, int(in_group)))


@define("R.ccl.allgather")
def _allgather(emit: Emitter, x: Node, num_workers: int, in_group: bool = True) -> Node:
    shape = (*(size * num_workers for size in x.type.shape[:1]), *x.type.shape[1:])
    return emit.opaque(TensorType(shape, x.type.dtype), "ccl.allgather", (x, num_workers, int(in_group)))


@define("R.ccl.broadcast_from_worker0")
def _broadcast_from_worker0(emit: Emitter, x: Node) -> Node:
    return emit.opaque(x.type, "ccl.broadcast_from_worker0", (x,))


@define("R.ccl.scatter_from_worker0")
def _scatter_from_worker0(emit: Emitter, x: Node, num_workers: int, axis: int = 0) -> Node:
    shape, axis = list(x.type.shape), normalize_axis(axis, x.type.rank)
    expect(num_workers > 0 and shape[axis] % num_workers == 0, "`num_workers` must divide the axis.")
    shape[axis] //= num_workers
    return emit.opaque(TensorType(tuple(shape), x.type.dtype), "ccl.scatter_from_worker0", (x, num_workers, axis))
