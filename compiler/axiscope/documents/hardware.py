"""The figures of one kind of device, which a request may give and a plan repeats."""

import hashlib
import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Rate = Annotated[float, Field(ge=1, le=1e30)]
Amount = Annotated[float, Field(ge=0, le=1e30)]
Delay = Annotated[float, Field(ge=0, le=1e3)]
Share = Annotated[float, Field(ge=1e-6, le=1)]
Factor = Annotated[float, Field(ge=1e-6, le=1e3)]
Count = Annotated[int, Field(ge=1, le=2**31)]
TableName = Literal[
    "matmul", "matmul_fp8", "elementwise", "attention_prefill", "attention_decode", "experts", "collectives"
]

_OF_COLLECTIVES = {
    "link_bandwidth",
    "link_efficiency",
    "all_reduce_speed",
    "pair_speed",
    "collective_seconds",
    "latency_seconds",
    "ramp_seconds",
    "ramp_bytes",
    "all_to_all_seconds",
}
_OF_EXPERTS = {"expert_speed", "expert_float8_speed", "expert_memory_speed", "expert_seconds"}
_OF_NO_TABLE = {
    "name",
    "base",
    "memory_bytes",
    "reserve_bytes",
    "host_bandwidth",
    "attention_backward_speed",
    "sustained_speed",
    "merges_kernels",
    "direct_all_reduce_seconds",
    "direct_all_reduce_speed",
    "float4_speed",
    "devices_per_node",
    "network_bandwidth",
    "network_efficiency",
    "network_latency_seconds",
    "checked",
}


class Accuracy(BaseModel):
    """A profile's errors, |predicted / measured - 1|, on one table, each row predicted by a fit to others."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    table: TableName
    rows: int = Field(ge=1)
    median_error: Amount
    p90_error: Amount = Field(description="Nine rows in ten have a smaller error.")
    digest: str = Field(max_length=64, description="Of the figures that were checked.")


class Hardware(BaseModel):
    """Figures for one device, in bytes and seconds. Link rates are one way.

    Without a `base`, it needs `flops`, `memory_bytes`, `memory_bandwidth` and `link_bandwidth`, and the defaults make
    a plain roofline.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, json_schema_extra=lambda schema: schema.pop("required"))

    name: str = "custom"
    base: str | None = Field(None, description="The profile that gives each figure that is left out.")

    flops: Rate = Field(description="Peak floating-point operations a second, for 16-bit matmuls.")
    float32_speed: Factor = Field(1, description="The peak for float32 and outside matmuls, as a multiple of `flops`.")
    float8_speed: Factor = Field(1, description="The peak for 8-bit matmuls, as a multiple of `flops`.")
    float4_speed: Factor = Field(1, description="The same for 4-bit floats. At 1, they are widened for each product.")
    processors: Count = Field(1, description="The multiprocessors or cores that share a kernel's tiles.")
    tile_size: Count = Field(1, description="The rows of a matmul's tile. Attention's tiles have twice as many.")
    memory_bytes: Rate
    reserve_bytes: Amount = Field(0, description="What a runtime keeps for its context, buffers and workspaces.")
    memory_bandwidth: Rate = Field(description="Between a device and its own memory.")
    link_bandwidth: Rate = Field(description="Between the devices of one node.")
    network_bandwidth: Rate | None = Field(None, description="Of each device's network card; by default a link's.")
    host_bandwidth: Rate = Field(25e9, description="Between the host's memory and an accelerator's.")
    devices_per_node: Count = Field(8, description="Devices fill the nodes in order.")

    efficiency: Share = Field(0.7, description="The share of `flops` that large matmuls reach.")
    narrow_speed: Factor = Field(
        1, description="The share of their own peak that 8-bit and 4-bit matmuls reach, relative to `efficiency`."
    )
    quantize_speed: Factor = Field(
        1,
        description="The relative rate of bytes of the kernel that quantises a benchmark's input. Plans fuse it away.",
    )
    sustained_speed: Share = Field(
        1, description="The share of their arithmetic rate that kernels keep in training, where power limits the clock."
    )
    memory_efficiency: Share = Field(1, description="The share of `memory_bandwidth` that kernels reach.")
    overlap: float = Field(
        1, ge=0, le=1, description="At 1 the longer of arithmetic and memory counts, at 0 their sum."
    )
    kernel_seconds: Delay = Field(7e-6, description="The least time that a kernel takes.")
    launch_seconds: Delay = Field(0, description="What starting a kernel adds to its time.")
    matmul_tail: Amount = Field(0, description="The waves of tiles that a matmul loses to idle processors.")
    elementwise_speed: Factor = Field(
        1, description="The arithmetic rate of other ops, relative to a float32 matmul's."
    )
    elementwise_memory_speed: Factor = Field(1, description="Their rate of bytes in a cache, relative to memory's.")
    cache_bytes: Amount = Field(0, description="The most that such an op can move and still find in a cache.")

    attention_speed: Factor = Field(1, description="The rate of attention's two products, relative to a matmul's.")
    attention_backward_speed: Factor = Field(1, description="The rate of its backward pass, relative to its forward.")
    softmax_flops: Amount = Field(0, description="The time of one score's softmax, in FLOPs at the peak.")
    attention_memory_speed: Factor = Field(1, description="Attention's rate of bytes, relative to other kernels'.")
    attention_tail: Amount = Field(0, description="How much of its longest tile attention waits for.")
    prefill_seconds: Delay = Field(0, description="What attention over many queries adds to `launch_seconds`.")
    prefill_tile_seconds: Delay = Field(0, description="A processor's time to begin and end a tile of queries.")
    prefill_key_passes: Amount = Field(0, description="The extra passes over the new keys and values, to lay them out.")
    decode_seconds: Delay = Field(0, description="What attention for one query adds to `launch_seconds`.")
    decode_head_seconds: Delay = Field(0, description="A processor's time to begin and end one sequence's key head.")
    split_keys_seconds: Delay = Field(0, description="The time to share a long context among idle processors.")

    expert_speed: Factor = Field(1, description="The rate of the products of experts, relative to a matmul's.")
    expert_float8_speed: Factor = Field(1, description="The same for experts of 8 bits or fewer.")
    expert_memory_speed: Factor = Field(1, description="Their rate of bytes, relative to other kernels'.")
    expert_seconds: Delay = Field(0, description="What sorting tokens into tiles adds to each product of experts.")

    link_efficiency: Share = Field(1, description="The share of `link_bandwidth` that large groups reach.")
    pair_speed: Share = Field(1, description="The rate of two devices, relative to a large group's.")
    all_reduce_speed: Factor = Field(1, description="The relative rate of an all-reduce of more than two devices.")
    collective_seconds: Delay = Field(0, description="What starting a collective adds to its time.")
    latency_seconds: Delay = Field(1e-6, description="The time of one step of a ring, before any bytes.")
    ramp_seconds: Delay = Field(0, description="What a long message loses while a ring's pipeline fills.")
    ramp_bytes: Rate = Field(4e6, description="The message that loses half of `ramp_seconds`.")
    all_to_all_seconds: Delay | None = Field(
        None, description="What direct sends of long messages lose. Without it, an all-to-all goes round a ring."
    )
    network_efficiency: Share = Field(1, description="The share of `network_bandwidth` that collectives reach.")
    network_latency_seconds: Delay | None = Field(None, description="One step between nodes; by default a ring's.")

    merges_kernels: bool = Field(
        False,
        description="Whether serving joins the projections of one input, and small kernels in a row.",
    )
    direct_all_reduce_seconds: Delay | None = Field(
        None,
        description="In serving, the start of an all-reduce in which a node's devices read each other.",
    )
    direct_all_reduce_speed: Share = Field(1, description="The share of `link_bandwidth` that it reaches.")

    checked: list[Accuracy] = Field(
        default_factory=list,
        max_length=16,
        description="Its errors against measurements. An entry is dropped if a figure that it rests on has changed.",
    )

    @field_validator("checked")
    @classmethod
    def _still_true(cls, checked: list[Accuracy], others: ValidationInfo) -> list[Accuracy]:
        return [entry for entry in checked if entry.digest == figures_digest(entry.table, others.data)]

    def __hash__(self) -> int:
        # Every cached cost is looked up by its hardware, and a few figures tell profiles apart.
        return hash((self.name, self.flops, self.memory_bandwidth, self.link_bandwidth))


def figures_digest(table: TableName, figures: Mapping[str, Any]) -> str:
    """Of the figures that a table can test. Defaults are left out, so that a new field voids no stored profile."""
    tested = {
        name: float(value)
        for name, value in figures.items()
        if name not in _OF_NO_TABLE
        and (name in _OF_COLLECTIVES) == (table == "collectives")
        and (name not in _OF_EXPERTS or table == "experts")
        and (name not in ("narrow_speed", "quantize_speed") or table == "matmul_fp8")
        and value != Hardware.model_fields[name].default
    }
    return hashlib.sha256(json.dumps(tested, sort_keys=True).encode()).hexdigest()[:12]
