"""A language model's layout, as engineers say it."""

import math
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt, model_validator

from axiscope.documents.parts import Strict

Degree = Annotated[StrictInt, Field(ge=1, le=2**40)]
Schedule = Literal["1f1b", "gpipe", "interleaved", "zero_bubble"]


class Parallel(Strict):
    """It expands to a mesh and rules. The degrees multiply to the number of devices, outermost first."""

    pp: Degree = Field(1, description="Pipeline stages, each with layers of about equal predicted time.")
    dp: Degree = Field(1, description="Splits the batch.")
    fsdp: Degree = Field(1, description="Splits the batch and the weights, which are gathered for each layer.")
    cp: Degree = Field(1, description="Splits the tokens.")
    tp: Degree = Field(1, description="Splits the heads, the MLP's width and the vocabulary.")
    ep: Degree = Field(1, description="Splits the experts. It takes its devices from `tp`, then `cp`, `fsdp` and `dp`.")
    imbalance: float = Field(
        1,
        ge=1,
        le=1e6,
        strict=True,
        description="With `ep`: the tokens that the busiest device's experts get, over the mean.",
    )
    sequence: StrictBool = Field(False, description="With `tp`: also splits the tokens between blocks.")
    context: Literal["gather", "all_to_all"] = Field(
        "gather", description="With `cp`: keys and values travel, or else tokens are exchanged for heads."
    )
    zero: Annotated[StrictInt, Field(ge=0, le=2)] = Field(
        0, description="In training, 1 splits optimizer state over `dp` and `cp`, and 2 also splits gradients."
    )
    schedule: Schedule = Field("1f1b", description="In training, the order in which stages take microbatches.")
    chunks: Degree | None = Field(
        None, description="With `interleaved`: the runs of layers on each stage, 2 by default."
    )

    @model_validator(mode="after")
    def _options_have_an_effect(self) -> "Parallel":
        if (self.chunks or 1) > 1 and self.schedule != "interleaved":
            raise ValueError('`chunks` goes with `"schedule": "interleaved"`.')
        if self.imbalance > 1 and self.ep == 1:
            raise ValueError("`imbalance` goes with `ep`: without it, every device has every expert.")
        return self

    @property
    def all_chunks(self) -> int:
        """The runs of layers that a microbatch passes through."""
        return self.pp * (self.chunks or 2) if self.schedule == "interleaved" and self.pp > 1 else self.pp

    @property
    def devices(self) -> int:
        return math.prod((self.pp, self.dp, self.fsdp, self.cp, self.tp))
