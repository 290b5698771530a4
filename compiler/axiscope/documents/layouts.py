"""The report of a search over a language model's degrees."""

from axiscope.documents.parts import Document, Json
from axiscope.documents.plans import Totals


class FoundLayout(Document):
    """A layout that fits. Its figures are those of its own plan."""

    request: Json
    """The request with its `parallel`, its workload's settings and its batch filled in."""
    totals: Totals
    first_token_seconds: float | None
    """In decoding: the time of one prompt as long as the context."""
    why: str
    """Why it is slower than the first, or for the first where its time goes."""


class LayoutsReport(Document):
    """The layouts that a search has found so far."""

    finished: bool
    progress: float
    """From 0 to 1."""
    stage: str
    seconds: float
    """How long it has searched."""
    devices: int
    memory_limit: float
    """What a device can hold beside the runtime's reserve."""
    layouts: list[FoundLayout]
    """The most tokens a second come first."""
    refusal: str | None
    """Why there is none."""
    fewest_devices: int | None
    """If none fits, the fewest devices on which one does."""
    notes: list[str]
