"""A language model's layout, as engineers say it."""

import math
from typing import Annotated, Literal

from pydantic import Field, StrictBool, StrictInt

from axiscope.documents.parts import Strict

Degree = Annotated[StrictInt, Field(ge=1, le=2**40)]


class Parallel(Strict):
    """It expands to a mesh and rules. The degrees multiply to the number of devices, outermost first."""

    pp: Degree = Field(1, description="Pipeline stages, each with layers of about equal predicted time.")
    dp: Degree = Field(1, description="Splits the batch.")
    fsdp: Degree = Field(1, description="Splits the batch and the weights, which are gathered for each layer.")
    cp: Degree = Field(1, description="Splits the tokens.")
    tp: Degree = Field(1, description="Splits the heads, the MLP's width and the vocabulary.")
    sequence: StrictBool = Field(False, description="With `tp`: also splits the tokens between blocks.")
    context: Literal["gather", "all_to_all"] = Field(
        "gather", description="With `cp`: keys and values travel, or else tokens are exchanged for heads."
    )

    @property
    def devices(self) -> int:
        return math.prod((self.pp, self.dp, self.fsdp, self.cp, self.tp))
