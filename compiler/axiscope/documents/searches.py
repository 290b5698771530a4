"""The reports of the two searches: for a plan's rules, and for its kernels' schedules."""

from typing import NotRequired

from axiscope.documents.parts import Document, Json, MeshAxis, Rule, Steps


class FoundPlan(Document):
    """A plan that search found. Its `mesh` and `shard` replace the request's."""

    mesh: list[MeshAxis]
    shard: list[Rule]
    seconds: float
    """Its predicted time."""
    peak_bytes: int
    sent_bytes: int
    fits: bool
    """Whether `peak_bytes` is within the memory limit."""
    gap: float
    """The share of its time that a better plan on its mesh might still save."""
    stopped_on_time: bool


class SearchReport(Document):
    """The plans that a search has found so far."""

    finished: bool
    progress: float
    """From 0 to 1."""
    stage: str
    seconds: float
    """How long it has searched."""
    memory_limit: float
    request: Json | None
    """The request with the best plan filled in."""
    best: int | None
    """That plan's index in `points`."""
    refusal: str | None
    """Why no plan fits."""
    least_memory_bytes: int | None
    """If no plan fits, the least limit that would do."""
    stopped_on_time: bool
    """Whether a faster plan may have been missed for lack of time."""
    unpriced: list[str]
    """The ops of unknown cost. If there are any, every time is a lower bound."""
    points: list[FoundPlan]
    """Plans that trade time for memory."""
    notes: list[str]


class TunedKernel(Document):
    """Its times are those of one launch, and null if it could not be measured."""

    name: str
    target: str
    op: str
    launches: int
    share: float
    """Its share of the time of all these kernels."""
    flops: int
    bytes: int
    before_seconds: float | None
    after_seconds: float | None
    trial_seconds: NotRequired[list[float | None]]
    """The time of each of its candidates. A job leaves out this field and the next while it runs."""
    trial_numbers: NotRequired[list[int]]
    """The number of each of those trials, counted over all kernels."""
    trace: Steps | None
    """Its winner, once it has one."""
    schedule: str | None
    """The winner as text."""
    overridden_by: str | None
    """The implementation that a strategy uses in place of the winner."""


class TuningStage(Document):
    """One of the checks that a candidate passes."""

    name: str
    candidates: int
    refused: int
    seconds: float
    reasons: dict[str, int]
    """The commonest reasons, with how many candidates each refused."""


class Best(Document):
    trial: int
    seconds: float


class TuningReport(Document):
    """The schedules that the tuner has found so far."""

    finished: bool
    trials: int
    budget: int
    """How many trials were asked for."""
    seconds: float
    """How long it has searched."""
    before_seconds: float
    """The time of all these kernels' launches, with their default schedules."""
    after_seconds: float
    """The same with the winners."""
    best_so_far: list[Best]
    """Each trial at which `after_seconds` fell."""
    kernels: list[TunedKernel]
    stages: list[TuningStage]
    notes: list[str]
