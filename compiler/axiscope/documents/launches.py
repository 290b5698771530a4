"""Launch settings: whether a framework runs a plan, and what a pasted command says."""

from axiscope.documents.parts import Document, Json


class NearestLayout(Document):
    """The fields of a request with which the framework does run it."""

    parallel: Json
    microbatches: int
    batch: int


class LaunchCheck(Document):
    """Whether a framework runs a plan."""

    refusal: str | None
    """The reason why not, with the nearest layout in words, or null."""
    nearest: NearestLayout | None
    """Null also where no other layout would help, as for the wrong workload."""


class LaunchReading(Document):
    """What a launch command says."""

    framework: str
    request: Json
    """With the command's layout. It has no `program` if the command names no model and none was given."""
    names_model: bool
    """Whether the command names a model that can be opened, or gives its sizes."""
    ignored: list[str]
    """The framework's flags that were not read, without their values."""
    notes: list[str]
    """What was assumed, and where the plan differs from the job."""
