"""A plan, and what can be asked about it."""

from typing import Annotated, Literal, NotRequired

from pydantic import GetPydanticSchema

from axiscope.documents.hardware import Hardware
from axiscope.documents.parallel import Parallel
from axiscope.documents.parts import Document, Json, MeshAxis, Range, Rule
from axiscope.documents.workloads import Workload

Degrees = Annotated[Json, GetPydanticSchema(lambda _, handler: handler(Parallel))]


Settings = Annotated[Json, GetPydanticSchema(lambda _, handler: handler(Workload))]
Phase = Literal["forward", "backward", "update"]


class Origin(Document):
    """What a tensor after the forward pass is derived from."""

    kind: Literal["gradient", "helper", "recomputed", "update"]
    """A gradient or one of its terms; a step on the way to those; a tensor computed again; or a part of the update."""
    of: str | None
    """The tensor that it is the gradient, the copy or the state of."""
    op: str | None
    """The forward op that it differentiates or repeats."""
    replaces: str | None
    """The weight or the state whose memory takes this value."""


class Tensor(Document):
    """One tensor, and the op that makes it."""

    shape: list[int]
    dtype: str
    scale_block: NotRequired[list[int]]
    """Of a quantised weight: for each axis, how many elements share a scale. At 0, all do."""
    role: Literal["input", "weight", "constant", "state", "activation"]
    """State stays on the devices: the buffers of gradients, and what the optimizer keeps."""
    phase: Phase
    origin: NotRequired[Origin]
    """Only a tensor of the backward pass or of the update has this."""
    op: str
    """The kind of op that makes it, or its role if no op does."""
    operands: list[str]
    inside: str | None
    """The op that it is an inner tensor of, as scores are of attention. Such a tensor is never stored."""
    contraction: bool
    """Whether its op sums products, as a matmul or a convolution does."""
    scope: list[str]
    """The modules around its op, outermost first."""
    layer: list[str]
    """Its scope as far as its numbered layer. It is empty outside any layer."""
    family: str
    """The glob that it shares with the same tensor of the other layers. Outside any layer, this is its name."""
    line: int | None
    """Its line in a script."""
    mesh: int
    """The number of its mesh."""
    placement: str
    annotated: bool
    """Whether a rule or an annotation asks for its placement."""
    groups: list[int | None]
    """For each axis, the number of its axis group. An axis of one element has none."""
    split_on: list[list[str]]
    """For each axis, the mesh axes that split it."""
    bytes: int
    """The size of the whole tensor."""
    local_shape: list[int]
    """The shape of its largest shard."""
    local_bytes: int
    """The size of its largest shard."""
    uneven: bool
    """Whether some devices hold less than that."""
    device: str
    """Its target, such as `llvm` or `cuda:0`."""
    device_rule: bool
    """Whether that target was asked for. Otherwise the op followed its neighbours."""
    region: int
    """A number that it shares with the neighbouring ops on its target."""


class AxisGroup(Document):
    """Axes of several tensors that run index for index with each other."""

    name: str | None
    """The name of its dimension, where one is known."""
    size: int
    axes: int
    """How many axes it has."""
    split_on: list[str]


class NamedAxis(Document):
    name: str
    size: int


class Mesh(Document):
    name: str
    axes: list[NamedAxis]
    devices: list[int]
    """The ids of its devices, in row-major order."""


class Part(Document):
    """What a collective sends in place of a whole tensor."""

    name: str
    """A statistic of each row (`sum`, `product`, `maximum` or `minimum`), the `totals` of a running sum's stretches,
    the `elements` of a reshape as one axis, or the `borders` that windows reach into."""
    shape: list[int]
    """The shape to which the collective's `before` and `after` refer."""


class Move(Document):
    """A collective, or a transfer between meshes or targets."""

    kind: str
    """`all_reduce`, `reduce_scatter`, `all_gather`, `all_to_all`, `permute` or `transfer`."""
    tensor: str
    op: str
    """The op that needs it."""
    on: Literal["result", "operand"]
    """Whether it finishes that op's result, or fetches an operand."""
    mesh: int
    """The number of the mesh that sends."""
    mesh_axes: list[str]
    before: str
    """The tensor's placement before it."""
    after: str
    """The tensor's placement after it."""
    partial: str | None
    """For a reduction, what the terms are combined into: a `sum`, `product`, `maximum`, `minimum` or `softmax`."""
    phase: Phase
    repeats: int
    """How often a step does it: once, or once for each microbatch."""
    sent_bytes: int
    """What its busiest device sends, in all its repeats."""
    seconds: float
    """The time of all its repeats."""
    why: str
    """Its cause, in sentences."""
    part: NotRequired[Part]
    from_mesh: NotRequired[int]
    """Only a transfer has this field and the next three."""
    to_mesh: NotRequired[int]
    from_device: NotRequired[str]
    to_device: NotRequired[str]


class Load(Document):
    """How one weight reaches its devices."""

    tensor: str
    device: str
    calls: list[str]
    """The shard loader's calls."""
    read_bytes: int
    """What the worker that reads most takes from the file."""
    sent_bytes: int
    """What worker 0 sends to the others."""


class Preset(Document):
    """A usual way to shard a language model. Its `mesh` and `shard` replace the request's."""

    name: str
    title: str
    lesson: str
    mesh: list[MeshAxis]
    shard: list[Rule]
    parallel: Degrees
    """The same layout as degrees."""


class Expansion(Document):
    """What a request's `parallel` came to. Its meshes and rules are among the plan's."""

    degrees: Degrees
    layers: list[int]
    """How many layers each pipeline stage has. Where stages are interleaved, each chunk."""


class ExpertGroup(Document):
    """Devices that hold the same experts, whole or in parts."""

    experts: list[Range]
    devices: list[int]
    mesh: int
    tensor: str
    """The first of those experts' weights."""
    local_bytes: int
    """What the fullest of these devices holds of its experts, in all its layers."""


class Experts(Document):
    count: int
    """In each layer."""
    chosen: int
    """For each token."""
    groups: list[ExpertGroup]


class Shrunken(Document):
    """A small model that shards as the real one does. Its fields, but for `message`, replace the request's."""

    program: Json
    dims: dict[str, int]
    parallel: NotRequired[Degrees]
    """Smaller degrees, where the request's have too many devices to run on one machine."""
    workload: NotRequired[Settings]
    """For training, with only enough microbatches to fill the pipeline."""
    message: str


class QuantizedPart(Document):
    format: str
    parameters: int


class Model(Document):
    """What a Hugging Face model has beyond its graph."""

    type: str
    layers: int
    parameters: int
    """As transformers counts them: a tied weight once, and no scales or buffers."""
    quantization: list[QuantizedPart]
    """The formats that the plan counts, the commonest first."""
    has_weights: bool
    """False for a bare config, whose weights are seeded random numbers."""
    takes_prompt: bool
    presets: list[Preset]
    shrunken: Shrunken


class SavedActivation(Document):
    family: str
    tensor: str
    """The first of the family."""
    count: int
    bytes: int
    """Of all of them, for one microbatch on the fullest device."""


class Training(Document):
    """A training step. Its tensors and their shapes are those of one microbatch."""

    gradients: dict[str, str]
    """The name of the gradient of each weight that learns."""
    parameters: int
    """How many numbers learn."""
    input_shapes: dict[str, list[int]]
    """What a run takes, with all the microbatches."""
    saved: list[SavedActivation]
    """The largest of what the forward pass keeps for the backward pass."""


class Remedy(Document):
    """A change with which a layout fits. Its fields, but for `message` and the figures, replace the request's."""

    message: str
    workload: Settings
    parallel: Degrees | None
    peak_bytes: int
    seconds: float


class Remedies(Document):
    remedies: list[Remedy]
    """The fastest comes first. There are none if the plan fits already, or if no change on these devices does."""
    message: str


class DeviceCost(Document):
    device: int
    weight_bytes: int
    peak_bytes: int
    """The most that it holds at once, with its weights."""
    fits: bool
    flops: int


class Memory(Document):
    """Bytes by kind. A forward pass has only weights and activations."""

    weights: int
    """With any copies that are gathered at that moment."""
    gradients: int
    optimizer: int
    cache: int
    activations: int
    """With the inputs, the outputs and constant tables."""


class Totals(Document):
    """The figures of the fused program. Bytes and FLOPs are for the device that has the most of them."""

    sent_bytes: int
    weight_bytes: int
    peak_bytes: int
    """The most memory in use at once."""
    memory: Memory
    """What the fullest device holds at its peak. These sum to `peak_bytes`."""
    fits: bool
    """Whether the peak and the hardware's `reserve_bytes` fit in its `memory_bytes`."""
    flops: int
    """Masked blocks of attention are not counted."""
    repeated_flops: int
    """The part of `flops` that repeats other devices' work."""
    seconds: float
    """The predicted time of one step, from start to end."""
    exposed_seconds: float
    """The part of it in which the busiest device only waits for communication."""
    bubble: float
    """The mean share of the step in which a pipeline stage waits for another."""
    mfu: float
    """The unsharded program's FLOPs, without recomputation, over what all the devices could do in `seconds`."""
    tokens_per_second: float | None
    """Over all devices. It is null unless the program is a language model."""


class Sources(Document):
    """Where each total comes from, in sentences."""

    sent_bytes: str
    weight_bytes: str
    peak_bytes: str
    fits: str
    flops: str
    seconds: str
    exposed_seconds: str
    bubble: str
    mfu: str
    tokens_per_second: str | None


class Trust(Document):
    """How far to rely on the predicted times."""

    checked: bool
    """Whether the hardware's figures were ever compared with measurements."""
    message: str


class Diagnostic(Document):
    severity: Literal["note", "warning"]
    kind: str
    message: str
    tensor: str | None
    line: int | None


class Suggestion(Document):
    """One change of annotation that sends fewer bytes."""

    message: str
    shard: list[Rule]
    """The rules to append."""
    saved_bytes: int
    saved_seconds: float
    """It is negative if the change is slower."""


class MatchedRule(Document):
    pattern: str
    placement: str
    matches: int
    """How many tensors it matches."""
    from_parallel: bool
    """Whether `parallel` made it. Such rules come before the request's own."""


class MatchedDeviceRule(Document):
    pattern: str
    target: str
    matches: int
    """How many ops it matches."""


class Plan(Document):
    """Where every tensor lies, and what it costs to keep it there."""

    inputs: list[str]
    weights: list[str]
    outputs: list[str]
    order: list[str]
    """The names of all tensors, in program order."""
    tensors: dict[str, Tensor]
    """Each tensor, by its name."""
    groups: list[AxisGroup]
    meshes: list[Mesh]
    dims: dict[str, int]
    """The size of every symbolic dimension."""
    source: str | None
    """The text of a script."""
    entries: NotRequired[list[str]]
    """The choices for `program.entry`, with the default first. Only a script that has several has this."""
    model: Model | None
    """It is null unless the program is a language model."""
    workload: Settings
    training: Training | None
    parallel: Expansion | None
    experts: NotRequired[Experts]
    """Only a model with experts has this."""
    nodes: int
    """How many of the hardware's nodes the devices fill."""
    rules: list[MatchedRule]
    device_rules: list[MatchedDeviceRule]
    targets: list[str]
    """The targets that are registered."""
    loads: list[Load]
    collectives: list[Move]
    transfers: list[Move]
    """The moves between meshes or between targets."""
    per_device: list[DeviceCost]
    totals: Totals
    sources: Sources
    trust: Trust
    unpriced: list[str]
    """The ops of unknown cost. If there are any, `flops` and `seconds` are lower bounds."""
    hardware: Annotated[Json, GetPydanticSchema(lambda _, handler: handler(Hardware))]
    """The figures that the prediction used."""
    diagnostics: list[Diagnostic]
    suggestions: list[Suggestion]


class Shard(Document):
    """What one device holds of a tensor."""

    device: int
    coordinates: list[int]
    ranges: list[list[Range]]
    """For each axis, up to 64 ranges of indices, each as its start and its stop."""
    local_shape: list[int]


class Holdings(Document):
    placement: str
    shards: list[Shard]


class Exchange(Document):
    """What the devices hold on both sides of a collective or a transfer."""

    kind: str
    op: str
    part: NotRequired[Part]
    before: Holdings
    after: Holdings


class Hop(Document):
    """One step of a split's way through the axis-group graph."""

    tensor: str
    axis: int
    op: str | None
    edge: str
    """`annotation` at the start. Then `descend` goes to a result, `ascend` to an operand, `sibling` between two."""


class Edge(Document):
    """An edge of the axis-group graph, by its far end."""

    tensor: str
    axis: int
    op: str
    kind: str


class Stop(Document):
    op: str
    reason: str


class AxisExplanation(Document):
    axis: int
    size: int
    units: int
    """How many things it has that a split keeps whole, such as heads, or else its size. A divisor splits it evenly."""
    group: int | None
    split_on: list[str]
    why: str
    """Why it is split or whole, in sentences."""
    route: list[Hop]
    """The way by which its split came from a rule or an annotation."""
    edges: list[Edge]
    stops: list[Stop]
    """Where a split reached this axis, or left it, and went no further."""


class Explanation(Document):
    """Which device holds which part of one tensor, and why."""

    tensor: str
    shards: list[Shard]
    """Those of the first 64 devices."""
    exchanges: list[Exchange]
    axes: list[AxisExplanation]


class StepCost(Document):
    """What one fused kernel or one exchange costs the busiest device of its stage."""

    tensor: str
    """What it makes or moves."""
    ops: list[str]
    """The ops that a kernel fuses."""
    kind: str
    """`op`, or the kind of a collective or a transfer."""
    work: Literal["matmul", "attention", "other", "communication"]
    stage: int
    lane: Literal["compute", "links", "network"]
    """The compute stream, the links within a node, or the network between nodes."""
    flops: int
    bytes: int
    """What a kernel reads and writes, or what an exchange sends."""
    start: float
    seconds: float
    end: float
    """It is later than `start` and `seconds` make it where another exchange took the link meanwhile."""
    exposed_seconds: float
    """How long a compute stream only waits for it. That is the time up to its `end`."""


class MemoryCurve(Document):
    devices: list[int]
    bytes: list[int]
    """What each of those devices holds during each step."""
    weights: list[int]
    """The part of that which is weights."""
    gradients: list[int]
    optimizer: list[int]
    cache: list[int]
    """The rest is activations."""
    others: list[int]
    """For each pass, what other microbatches add to `bytes` during its steps."""


class Pass(Document):
    """One stage's forward or backward pass of one microbatch, or its update. A forward plan has one for each stage."""

    kind: Literal["forward", "backward", "weights", "update"]
    """Under `zero_bubble`, the gradients of the `weights` are a pass of their own."""
    stage: int
    chunk: int
    microbatch: int
    start: float
    end: float
    steps: Range
    """It does those of these steps that are on its stage, later by as much as it starts after microbatch 0's pass."""


class Profile(Document):
    """The predicted timeline, and the memory that is in use during each of its steps."""

    steps: list[StepCost]
    """In the order in which they are issued. In training, those of the first microbatch and of the update."""
    passes: list[Pass]
    memory: list[MemoryCurve]


class Snapshot(Document):
    """The program after one pass."""

    name: str
    script: str


class ChangedPlacement(Document):
    tensor: str
    before: str
    after: str


class BothTotals(Document):
    before: Totals
    after: Totals


class Comparison(Document):
    """What differs between two plans of one program."""

    placements: list[ChangedPlacement]
    gained: list[Move]
    """The collectives and transfers that only `after` has."""
    lost: list[Move]
    """Those that only `before` has."""
    totals: BothTotals
    notes: list[str]
    """What else differs: the program, its sizes or the hardware."""


class Example(Document):
    name: str
    title: str
    lesson: str
    request: Json
    parallel: Degrees | None
    """For a language model, the degrees that can stand for the request's `mesh` and `shard`."""
    model: str | None
    """The name of the language model whose config it has."""
