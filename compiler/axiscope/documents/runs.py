"""Kernels, their timings, the devices that can run them, and the report of a checked run."""

from typing import Literal, NotRequired

from axiscope.documents.parts import Document, Steps


class Kernel(Document):
    """One distinct kernel of a plan."""

    name: str
    target: str
    ops: list[str]
    """The ops that are fused in its first launch."""
    tensors: list[str]
    """The tensors that all its launches make."""
    lines: list[int]
    op: str
    """The kind of op whose strategy chose it."""
    key: str
    """To swap its implementation, give `strategies` as `{op: {key: implementation}}`."""
    implementation: str
    """The one in use. A stored winner of the tuner is called `tuned`."""
    implementations: list[str]
    launches: int
    trace: Steps | None
    """Its schedule as a list of steps, or null where that cannot be edited."""
    code: dict[str, str]
    """Its `loops`, `schedule`, `llvm` and `asm`. The last is PTX for `cuda`, and WGSL for `vulkan`."""


class Timing(Document):
    implementation: str
    seconds: float | None
    """The median time on this machine."""
    error: str | None
    code: NotRequired[dict[str, str]]
    """Only an edited schedule has this."""


class Timings(Document):
    """The result of a job that times a kernel."""

    timings: list[Timing]


class Device(Document):
    target: str
    name: str
    architecture: str
    cores: int
    """How many cores runs may use, or 0 if that is not known."""
    memory_bytes: int
    """It is 0 if it is not known."""


class UnavailableTarget(Document):
    target: str
    reason: str


class Devices(Document):
    """The hardware that runs can use."""

    devices: list[Device]
    unavailable: list[UnavailableTarget]


class Event(Document):
    """One thing that a device did."""

    device: int
    target: str
    kind: str
    """`kernel`, `collective` or `transfer`."""
    name: str
    tensor: str
    start: float
    """The seconds since the run began."""
    seconds: float


class Timeline(Document):
    label: str
    """Where the devices ran, and whether they shared a processor."""
    events: NotRequired[list[Event]]
    """A job's result has `event_count` in place of these."""
    event_count: NotRequired[int]


class Output(Document):
    name: str
    shape: list[int]
    dtype: str
    matches: bool
    max_error: float | None
    """It is null if it is not finite."""
    tolerance: float
    drift: float | None
    """Its error end to end. That differs from `max_error` only where the comparison is by steps."""
    preview: list[str]
    """Its first values."""
    all_finite: bool


class Difference(Document):
    tensor: str
    op: str
    line: int | None
    max_error: float | None
    tolerance: float


class NextToken(Document):
    token: str
    id: int
    probability: float


class KernelTime(Document):
    """One kernel, or the same kernel of every layer."""

    tensor: str
    """What its first launch makes."""
    family: str
    """The glob of what all its launches make."""
    target: str
    work: Literal["matmul", "attention", "other"]
    launches: int
    """On one device."""
    measured_seconds: float
    """The sum over its launches, each on its slowest device."""
    predicted_seconds: float | None
    """The same sum by the profile `host`. It is null for a target that this profile does not describe."""


class KernelTimes(Document):
    """What each kernel took, beside what this machine's profile predicts."""

    calibrated: bool
    """Whether `axiscope calibrate` has measured this machine."""
    note: str
    """What to bear in mind when comparing the two."""
    kernels: list[KernelTime]
    """The slowest come first."""


class Losses(Document):
    """The loss before each step's update, always on the same batch. One that is not finite is null."""

    measured: list[float | None]
    reference: list[float | None]
    """Of the first two steps."""


class GeneratedToken(Document):
    """One new token of the first sequence. The error is the largest in that step's logits of all the sequences."""

    id: int
    token: str | None
    """Its text, if the run had a prompt."""
    reference_id: int
    """What the unsharded model would choose after the same tokens. It may differ where two logits nearly tie."""
    reference_token: str | None
    max_error: float | None
    tolerance: float
    matches: bool


class Generation(Document):
    """A prompt's greedy continuation, with this machine's times."""

    prompt: str | None
    prompt_tokens: int
    text: str | None
    """What the new tokens add to the prompt."""
    tokens: list[GeneratedToken]
    first_token_seconds: float
    token_seconds: float | None
    """The median of the later tokens."""


class ExpertLoad(Document):
    """How one layer's router shared out the run's tokens."""

    tensor: str
    """The layer's dispatched tokens."""
    tokens: list[int]
    """How many each expert got."""
    imbalance: float
    """What the busiest device's experts got, over the mean of the devices. `parallel.imbalance` takes this figure."""


class RunReport(Document):
    """A sharded run, compared with the unsharded reference."""

    matches: bool
    """Whether the numbers are those of the reference, within the tolerance."""
    comparison: Literal["outputs", "steps"]
    """A 16-bit program is compared step by step, and so is a quantised one that drifts."""
    max_error: float | None
    """The largest of the outputs' errors."""
    first_difference: Difference | None
    """The earliest tensor that does not match."""
    devices: int
    engine: str
    processes: int
    threads: int
    kernels: int
    target: str
    """The `targets`, joined by commas."""
    targets: list[str]
    compile_seconds: float
    run_seconds: float
    """The time of one run on this machine."""
    generated_inputs: list[str]
    """The inputs that were not given."""
    outputs: list[Output]
    """In training, the first step's loss and gradients."""
    losses: NotRequired[Losses]
    """Only training has these."""
    generation: NotRequired[Generation]
    """Only decoding has this."""
    expert_loads: NotRequired[list[ExpertLoad]]
    """Only a model with experts has these."""
    next_tokens: list[NextToken] | None
    """The likeliest tokens after a prompt."""
    notes: list[str]
    timeline: Timeline
    kernel_times: NotRequired[KernelTimes]
