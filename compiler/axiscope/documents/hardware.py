"""The figures of one kind of device, which a request may give and a plan repeats."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

Rate = Annotated[float, Field(ge=1, le=1e30)]
Delay = Annotated[float, Field(ge=0, le=1e3)]


class Accuracy(BaseModel):
    """How far a profile's predictions are from one table of measurements. An error is |predicted / measured - 1|."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    table: Literal["matmul", "attention_prefill", "attention_decode", "collectives"]
    rows: int = Field(ge=1)
    median_error: float = Field(ge=0, le=1e30)
    p90_error: float = Field(ge=0, le=1e30, description="Nine rows in ten have a smaller error.")


class Hardware(BaseModel):
    """Figures for one device, in bytes and seconds. Link rates are one way."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = "custom"
    flops: Rate = Field(description="Peak floating-point operations a second.")
    memory_bytes: Rate
    reserve_bytes: float = Field(0, ge=0, le=1e30, description="What a runtime keeps: context, buffers, workspaces.")
    memory_bandwidth: Rate = Field(description="Between a device and its own memory.")
    link_bandwidth: Rate = Field(description="Between the devices of one node.")
    network_bandwidth: Rate | None = Field(None, description="Between nodes; by default the same as within one.")
    host_bandwidth: Rate = Field(25e9, description="Between the host's memory and an accelerator's.")
    devices_per_node: int = Field(8, ge=1, le=2**31, description="Devices fill the nodes in order.")
    efficiency: float = Field(0.7, ge=1e-6, le=1, description="The share of `flops` that kernels reach.")
    kernel_seconds: Delay = Field(7e-6, description="The least time that an op takes.")
    latency_seconds: Delay = Field(1e-6, description="The time of one step of a ring, before any bytes.")
    checked: list[Accuracy] = Field(
        default_factory=list, description="Empty if it was never compared with measurements."
    )

    def __hash__(self) -> int:
        # Every cached cost is looked up by its hardware, and a few figures tell profiles apart.
        return hash((self.name, self.flops, self.memory_bandwidth, self.link_bandwidth))
